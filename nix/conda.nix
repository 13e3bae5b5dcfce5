{
  base,
  fetchConda,
  pinnedWheels,
  runJob,
  wheelPath,
}:
/**
  Pinned packages of conda-forge as one store path, which can stand among wheels.

  # Arguments

  - `pins`: a file that scripts/lock wrote
  - `exclude`, `optionalLibraries`: glob patterns for files to leave out, and for libraries that
    may be missing
  - `pname`, `version`: those of the result

  # Example

  ```nix
  condaPackages { pname = "pytorch-cpu"; version = "2.13.0"; pins = ./conda.json; }
  ```
*/
{
  pname,
  version,
  pins,
  exclude ? [ ],
  optionalLibraries ? [ ],
}:
let
  inherit (import ./lib.nix) condaComponent readPins;
  nameOf = pin: (condaComponent pin).name;

  # The base has its own Python, with what that needs, and its own C++ runtime.
  inBase = map nameOf (readPins 1 ./pins/conda.json).environments.python ++ [
    "cpython"
    "libstdcxx"
  ];
  # PyTorch's packages bring another OpenMP, and others need the same compressors as Python.
  isShared =
    name:
    builtins.elem name [
      "_openmp_mutex"
      "icu"
      "liblzma"
      "zstd"
    ];
  packages = builtins.filter (
    pin: isShared (nameOf pin) || !builtins.elem (nameOf pin) inBase
  ) (readPins 1 pins).packages;

  pythonPath = wheelPath [ pinnedWheels.py-rattler ];
  environment = runJob "conda" {
    inherit pname pythonPath version;
    tools = [ "pyelftools" ];
    arguments = {
      inherit exclude;
      inherit (base) toolchain;
      archives = map fetchConda packages;
      components = map condaComponent packages;
      optional = optionalLibraries;
    };
  };
in
{
  inherit pname version;
  outPath = "${environment}/lib/python3.12/site-packages";
  file = environment.name;
  isCompiled = true;
  requires = [ ];
}
