# The base that needs no nixpkgs and no network: only files that scripts/build has checked
# against their pins and added to the store.
let
  inherit (import ../lib.nix) condaComponent readPins;
  input = import ../input.nix;

  seedPin = (readPins 1 ../pins/conda.json).seed;
  seed = input "triton-base-seed" (seedPin // { kind = "seed"; });

  # The seed's programs name a loader that the sandbox lacks, so they start through their own.
  fromSeed = program: [
    "${seed}/lib/ld-linux-x86-64.so.2"
    "--library-path"
    "${seed}/lib"
    "${seed}/bin/${program}"
  ];

  fetchWheel = pin: input pin.file (pin // { kind = "wheel"; });

  runJob = import ../run-job.nix {
    inherit fetchWheel;
    python = fromSeed "python3.12";
  };

  runtime = runJob "base" {
    pname = "triton-base";
    tools = [ "pyelftools" ];
    arguments = {
      inherit seed;
      components = map condaComponent seedPin.packages;
      patchelf = fromSeed "patchelf";
      strip = fromSeed "strip";
    };
  };
in
{
  # Paths of programs.
  python = "${runtime}/bin/python3.12";
  bash = "${runtime}/bin/bash";
  # The directory of a UTF-8 locale.
  locale = "${runtime}/lib/locale/C.utf8";

  # For relocating binaries: a command line, the dynamic loader, and directories of libraries.
  toolchain = {
    patchelf = fromSeed "patchelf";
    loader = "${runtime}/lib/ld-linux-x86-64.so.2";
    libraries = [ "${runtime}/lib" ];
  };

  # Each takes a pin and gives its file. A wheel's has `file` and `sha256`.
  inherit fetchWheel;
  # This one has `subdir` too.
  fetchCondaPackage = pin: input pin.file (pin // { kind = "conda"; });
  # This one has `name`, `repo`, `revision`, `path` and `sha256`.
  fetchHubFile = pin: input pin.name (pin // { kind = "hub"; });
}
