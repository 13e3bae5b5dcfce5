{ base }:
/**
  The files of a repository on the Hub at one commit, by their place in a model, for the `files`
  of `mkModel`.

  # Arguments

  - `file`: a pin, such as `triton-runtime pin model` writes

  # Example

  ```nix
  fetchHub ./pin.json
  => { "1/model.onnx" = <derivation>; }
  ```
*/
file:
let
  inherit (import ./lib.nix) readPins storeName;
  fields = readPins 1 file;
  pin =
    if fields ? repo && fields ? revision && fields ? files then
      fields
    else
      throw "${toString file} lacks repo, revision or files. Write it with triton-runtime pin model.";
  lacks = field: throw "${toString file} has a file with no ${field}. Pin the model again.";
  revision =
    if builtins.match "[0-9a-f]{40}" pin.revision != null then
      pin.revision
    else
      throw "${toString file}: the revision '${pin.revision}' can move. Use its 40-digit commit.";
in
builtins.mapAttrs (
  _destination:
  {
    path ? lacks "path",
    sha256 ? lacks "sha256",
  }:
  base.fetchHubFile {
    inherit path revision sha256;
    inherit (pin) repo;
    name = storeName (baseNameOf path);
  }
) pin.files
