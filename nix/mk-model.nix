# mkModel: a package with one model, or several, under share/models.
{ checkWheels, nvidia, runJob, stubPath, wheelPath }:
{
  name,
  version ? "0",
  # One model's directory, which takes `name`, or a directory of models, which keep theirs.
  src,
  # Large files to link in, by their path within `src`.
  files ? { },
  # What its Python models import.
  wheels ? [ ],
  # Whether what `triton-runtime check` finds fails the build.
  doCheck ? true,
  meta ? { },
}:
let
  inherit (import ./lib.nix) checkName cleanSource;
  pname = "triton-model-${checkName "model" name}";

  contents = runJob "model" {
    inherit meta version;
    pname = if doCheck then "${pname}-contents" else pname;
    arguments = {
      inherit files name;
      source = cleanSource src;
      wheels = stubPath wheels;
    };
  };

  checked = runJob "check" {
    inherit meta pname version;
    pythonPath = wheelPath checkWheels;
    arguments = {
      package = contents;
      server_version = nvidia.version;
    };
  };
in
if doCheck then checked else contents
