# fetchHub PIN_FILE -> { DESTINATION = file; }, for mkModel's `files`.
{ base }:
file:
let
  inherit (import ./lib.nix) readPins storeName;
  pin = readPins 1 file;
  revision =
    if builtins.match "[0-9a-f]{40}" pin.revision != null then
      pin.revision
    else
      throw "${toString file}: the revision '${pin.revision}' can move. Use its 40-digit commit.";
in
builtins.mapAttrs (
  _destination:
  { path, sha256 }:
  base.fetchHubFile {
    inherit path revision sha256;
    inherit (pin) repo;
    name = storeName (baseNameOf path);
  }
) pin.files
