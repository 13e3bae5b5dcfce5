{ base, checkWheels, nvidia, pinnedWheels, project, runJob, wheelPath }:
runJob "commands" {
  pname = "triton-server";
  inherit (nvidia) version;
  arguments = {
    inherit (base) python;
    inherit (project) scripts;
    packages.triton_runtime = (import ../nix/lib.nix).cleanSource ../python/triton_runtime;
    wheels = wheelPath (import ../nix/command-wheels.nix pinnedWheels ++ checkWheels);
    links."bin/tritonserver" = "${nvidia.server}/bin/tritonserver";
  };
  meta = {
    description = "NVIDIA Triton Inference Server, with the triton-runtime commands";
    inherit (nvidia) license;
    mainProgram = "triton-runtime";
  };
}
// { inherit (nvidia) fromImage; }
