{
  base,
  checkWheels,
  nvidia,
  pinnedWheels,
  project,
  runJob,
  sourceTypes,
  wheelPath,
  withOurVersion,
}:
let
  inherit (import ../nix/lib.nix) cleanSource isLitter;
  partOfSource = import ../nix/part-of-source.nix;
  # With the files that its pages lead to.
  manual = partOfSource "triton-runtime-manual" [
    "CHANGELOG.md"
    "LICENSE"
    "README.md"
    "docs"
    "k8s"
    "monitoring"
  ];
in
runJob "commands" {
  pname = "triton-server";
  version = withOurVersion nvidia.version;
  arguments = {
    inherit (base) python;
    inherit (project) scripts;
    packages.triton_runtime = cleanSource ../python/triton_runtime;
    wheels = wheelPath (import ../nix/command-wheels.nix pinnedWheels ++ checkWheels);
    links = {
      "bin/tritonserver" = "${nvidia.server}/bin/tritonserver";
      "share/doc/triton-runtime" = manual;
      "libexec/triton-runtime/triton_runtime/bundled/manual" = manual;
      "libexec/triton-runtime/triton_runtime/bundled/template" = builtins.path {
        name = "triton-template";
        path = ../template;
        filter = path: _type: !isLitter path;
      };
    };
  };
  meta = {
    description = "NVIDIA Triton Inference Server, with the triton-runtime commands";
    inherit (nvidia) license;
    sourceProvenance = with sourceTypes; [
      fromSource
      binaryNativeCode
    ];
    mainProgram = "triton-runtime";
  };
}
// {
  inherit (nvidia) fromImage;
}
