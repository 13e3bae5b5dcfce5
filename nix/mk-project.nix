{
  mkEnv,
  mkModel,
  packagesIn,
  triton-onnxruntime-backend,
  triton-python-backend,
  triton-server,
  triton-transformers-backend,
}:
let
  is = import ./arguments.nix;

  kinds = {
    name = is.string;
    version = is.string;
    src = is.required is.path;
    backends = is.packages;
    meta = is.set;
  };
in
/**
  The server with all the models of a project, such as `triton-runtime init` writes. Its `models`
  lists their packages, for `services.triton.models`.

  # Arguments

  - `src`: a directory that has a repository in `models/`, packages in `pkgs/`, or both
  - `backends`: packages to add to the Python, ONNX Runtime and transformers backends
  - `name`, `version`, `meta`: those of the result

  # Example

  ```nix
  mkProject { src = ./.; backends = [ triton-torch-backend ]; }
  ```
*/
{
  name ? "project",
  version ? "0",
  src ? null,
  backends ? [ ],
  meta ? { },
  ...
}@given:
let
  from =
    directory: make: if builtins.pathExists (src + directory) then make (src + directory) else [ ];
  own = from "/models" (src: [ (mkModel { inherit name src version; }) ]);
  pinned = from "/pkgs" (directory: builtins.attrValues (packagesIn directory));
  models =
    if own ++ pinned == [ ] then
      throw "mkProject: ${toString src} has no models/ and no pkgs/. A flake sees only the files that git tracks."
    else
      own ++ pinned;
  usual = [
    triton-python-backend
    triton-onnxruntime-backend
    triton-transformers-backend
  ];
  isReplaced = package: builtins.any (other: other.pname or null == package.pname) backends;
in
is.check "mkProject" kinds given (
  mkEnv {
    inherit meta name version;
    paths = [ triton-server ] ++ builtins.filter (one: !isReplaced one) usual ++ backends ++ models;
  }
  // {
    inherit models;
  }
)
