{
  base,
  checkWheels,
  lockedWheels,
  nvidia,
  provenanceOf,
  runJob,
  stubPath,
  triton-transformers-backend-torch,
  wheelPath,
}:
let
  inherit (import ./lib.nix) checkName cleanSource;
  is = import ./arguments.nix;

  kinds = {
    name = is.required is.string;
    version = is.string;
    src = is.required is.path;
    inherit (is) files wheels;
    prepare = is.orNull is.set;
    doCheck = is.boolean;
    meta = is.set;
  };
  preparing = {
    task = is.required is.string;
    engine = is.string;
    precision = is.string;
  };
in
/**
  A package with one model, or several, under `share/models`.

  # Arguments

  - `name`: the package is `triton-model-NAME`
  - `src`: one model's directory, which takes `name`, or a directory of models, which keep theirs
  - `files`: large files to link in, by their path within `src`
  - `wheels`: what its Python models import, beside what each one's `requirements.lock.json` names
  - `prepare`: for a Hub model, the `task`, `engine` and `precision` with which the build records
    its reference answers, exports it to ONNX or lowers its precision. An export needs no PyTorch
  - `doCheck`: whether a broken config or a missing wheel fails the build
  - `version`, `meta`: those of the result

  # Example

  ```nix
  mkModel { name = "resnet"; src = ./resnet; files."1/model.onnx" = ./resnet.onnx; }
  ```
*/
{
  name ? null,
  version ? "0",
  src ? null,
  files ? { },
  wheels ? [ ],
  prepare ? null,
  doCheck ? true,
  meta ? { },
  ...
}@given:
let
  pname = "triton-model-${checkName "model" name}";

  # By the model's name, or by "." if `src` is itself the model.
  lockedIn =
    model:
    if builtins.pathExists (src + "/${model}/requirements.lock.json") then
      [
        {
          name = model;
          value = stubPath (lockedWheels (src + "/${model}"));
        }
      ]
    else
      [ ];
  # Looking into the output of a build would start that build.
  directories =
    if src ? drvPath then [ ] else [ "." ] ++ builtins.attrNames (builtins.readDir (is.existing src));

  fullMeta = {
    sourceProvenance = provenanceOf (wheels ++ builtins.concatMap (one: one.value) locked);
  }
  // meta;
  locked = builtins.concatMap lockedIn directories;

  contentsName = if doCheck then "${pname}-contents" else pname;
  gathered = runJob "model" {
    inherit version;
    meta = fullMeta;
    pname = if prepare != null then "${pname}-source" else contentsName;
    arguments = {
      inherit files name;
      source = cleanSource src;
      wheels = stubPath wheels;
      locked = builtins.listToAttrs locked;
    };
  };

  prepared = runJob "prepared_model" {
    inherit version;
    meta = fullMeta;
    pname = contentsName;
    arguments = {
      engine = "auto";
      precision = "fp32";
    }
    // is.check "mkModel's prepare" preparing prepare prepare
    // {
      inherit (base) python;
      package = gathered;
      backend = triton-transformers-backend-torch;
    };
  };
  contents = if prepare == null then gathered else prepared;

  # mkEnv calls this again if its Python backend gives wheels to every model.
  besideWheels =
    shared:
    runJob "check" {
      inherit pname version;
      meta = fullMeta;
      pythonPath = wheelPath checkWheels;
      arguments = {
        package = contents;
        server_version = nvidia.version;
        shared_wheels = stubPath shared;
      };
    }
    // {
      besideWheels = more: besideWheels (shared ++ more);
    };
in
is.check "mkModel" kinds given (if doCheck then besideWheels [ ] else contents)
