# input NAME PIN: a file that Nix cannot fetch. scripts/build finds it by `tritonPin`.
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
