/**
  A file that Nix cannot fetch by itself. scripts/build finds it by its `tritonPin`, and adds it.

  # Arguments

  - `name`: its name in the store
  - `pin`: its `kind`, its `sha256`, and what else its download needs

  # Example

  ```nix
  input "six.whl" { kind = "wheel"; file = "six.whl"; sha256 = "..."; }
  ```
*/
name: pin:
let
  inherit (import ./lib.nix) storeName system;
in
derivation {
  inherit system;
  name = storeName name;
  builder = "this input is not in the store; scripts/build fetches it";
  outputHash = pin.sha256;
  outputHashAlgo = "sha256";
  outputHashMode = if pin.kind == "seed" then "recursive" else "flat";
  tritonPin = builtins.toJSON pin;
}
