# mkModel: a package with one model, or several, under share/models.
{ base, checkWheels, lockedWheels, nvidia, runJob, stubPath, triton-transformers-backend-torch, wheelPath }:
{
  name,
  version ? "0",
  # One model's directory, which takes `name`, or a directory of models, which keep theirs.
  src,
  # Large files to link in, by their path within `src`.
  files ? { },
  # What its Python models import, beside what each one's requirements.lock.json names.
  wheels ? [ ],
  # For a model of the transformers backend: { task, engine, precision }, to export it to ONNX or
  # lower its precision as it is built. The result does not depend on PyTorch.
  prepare ? null,
  # Whether what `triton-runtime check` finds fails the build.
  doCheck ? true,
  meta ? { },
}:
let
  inherit (import ./lib.nix) checkName cleanSource;
  pname = "triton-model-${checkName "model" name}";

  # By the model's name, or by "." if `src` is itself the model.
  lockedIn =
    directory:
    if builtins.pathExists (src + "/${directory}/requirements.lock.json") then
      [ { name = directory; value = stubPath (lockedWheels (src + "/${directory}")); } ]
    else
      [ ];
  # Looking into the output of a build would start that build.
  directories = if src ? drvPath then [ ] else [ "." ] ++ builtins.attrNames (builtins.readDir src);

  contentsName = if doCheck then "${pname}-contents" else pname;
  gathered = runJob "model" {
    inherit meta version;
    pname = if prepare != null then "${pname}-source" else contentsName;
    arguments = {
      inherit files name;
      source = cleanSource src;
      wheels = stubPath wheels;
      locked = builtins.listToAttrs (builtins.concatMap lockedIn directories);
    };
  };

  prepared = runJob "prepared_model" {
    inherit meta version;
    pname = contentsName;
    arguments = { engine = "auto"; precision = "fp32"; } // prepare // {
      inherit (base) python;
      package = gathered;
      backend = triton-transformers-backend-torch;
    };
  };
  contents = if prepare == null then gathered else prepared;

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
