{
  base,
  nvidia,
  pinnedWheels,
  runJob,
  stubPath,
  # For every Python model. Set it with `override`.
  wheels ? [ ],
}:
runJob "python_backend" {
  pname = "triton-python-backend";
  inherit (nvidia) version;
  arguments = {
    inherit (base) bash locale python toolchain;
    binaries = nvidia.pythonBackend;
    stub = (import ../nix/lib.nix).cleanSource ../stub;
    # In this order, a numpy among `wheels` takes the place of ours.
    wheels = stubPath (wheels ++ [ pinnedWheels.numpy ]);
  };
  meta = {
    description = "Triton's Python backend, with Python 3.12 and numpy";
    inherit (nvidia) license;
  };
}
// { inherit (nvidia) fromImage; }
