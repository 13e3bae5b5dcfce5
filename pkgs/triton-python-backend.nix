{
  base,
  nvidia,
  pinnedWheels,
  runJob,
  sourceTypes,
  stubPath,
  withOurVersion,
  # For every Python model. Set it with `override`.
  wheels ? [ ],
}:
let
  is = import ../nix/arguments.nix;
in
is.check "triton-python-backend" { inherit (is) wheels; } { inherit wheels; } (
  runJob "python_backend" {
    pname = "triton-python-backend";
    version = withOurVersion nvidia.version;
    arguments = {
      inherit (base)
        bash
        locale
        python
        toolchain
        ;
      binaries = nvidia.pythonBackend;
      stub = (import ../nix/lib.nix).cleanSource ../stub;
      # In this order, a numpy among `wheels` takes the place of ours.
      wheels = stubPath (wheels ++ [ pinnedWheels.numpy ]);
    };
    meta = {
      description = "Triton's Python backend, with Python 3.12 and numpy";
      inherit (nvidia) license;
      sourceProvenance = with sourceTypes; [
        fromSource
        binaryNativeCode
      ];
    };
  }
)
// {
  inherit (nvidia) fromImage;
  hasPythonBackend = true;
  sharedWheels = wheels;
}
