/**
  The options of `services.triton` as the text of docs/nixos-options.md.

  # Arguments

  - `lib`: that of nixpkgs

  # Example

  ```nix
  import ./reference.nix (import <nixpkgs/lib>)
  ```
*/
lib:
let
  module = {
    options.services.triton = import ./options.nix {
      inherit lib;
      config = { };
      # That of `pkgs.formats.toml`, which this page has no `pkgs` for.
      toml.type = lib.types.anything // {
        description = "TOML value";
      };
      triton = { };
    };
  };
  options = lib.optionAttrSetToDocList (lib.evalModules { modules = [ module ]; }).options.services;
  shown =
    value:
    if value._type == "literalMD" then
      value.text
    else
      "`${lib.concatStringsSep " " (map lib.trim (lib.splitString "\n" value.text))}`";
  linked =
    lib.replaceStrings
      [ "docs/deployment.md" "docs/settings.md" ]
      [ "[its reference](deployment.md)" "[Settings](settings.md)" ];
  section = option: ''

    ## `${option.name}`

    ${linked option.description}

    - Type: ${option.type}
    - Default: ${shown option.default}
    ${lib.optionalString (option ? example) "- Example: ${shown option.example}\n"}'';
in
''
  # NixOS options

  <!-- Written by scripts/reference --nixpkgs DIR from nix/nixos/options.nix. -->

  [NixOS](nixos.md) shows how to use them.
''
+ lib.concatMapStrings section options
