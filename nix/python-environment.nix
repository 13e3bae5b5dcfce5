{
  base,
  fetchConda,
  pinnedWheels,
  runJob,
  wheelPath,
}:
/**
  A venv for a program that compiles kernels as it runs, with `bin/python3`, `bin/cc` and `bin/c++`.
  The result is its site-packages, which can stand among wheels.

  # Arguments

  - `wheels`: what it is to hold
  - `zig`: the wheel ziglang, which is a C compiler that needs nothing else
  - `pname`, `version`: those of the result

  # Example

  ```nix
  pythonEnvironment { pname = "engine"; version = "1"; wheels = [ vllm ]; zig = ziglang; }
  ```
*/
{
  pname,
  version,
  wheels,
  zig,
}:
let
  inherit (import ./lib.nix) condaComponent readPins;
  python = builtins.head (
    builtins.filter (pin: (condaComponent pin).name == "python")
      (readPins 1 ./pins/conda.json).seed.packages
  );
  environment = runJob "environment" {
    inherit pname version;
    pythonPath = wheelPath [ pinnedWheels.py-rattler ];
    arguments = {
      inherit zig;
      inherit (base) bash python;
      wheels = wheelPath wheels;
      headers = fetchConda python;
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
