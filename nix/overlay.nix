/**
  Adds each of our packages to nixpkgs, and our functions with them as `triton-runtime`. Like any
  other, a package that is unfree needs `allowUnfree` or `allowUnfreePredicate`.

  # Example

  ```nix
  (import nixpkgs { overlays = [ (import ./overlay.nix) ]; config.allowUnfree = true; }).triton-env
  ```
*/
final: _prev:
let
  scope = import ../. { pkgs = final; };

  # nixpkgs applies its rules for `meta` only in mkDerivation, which our packages don't use.
  checked =
    package:
    let
      judged = (final.stdenvNoCC.mkDerivation { inherit (package) meta pname version; }).drvPath;
    in
    package
    // {
      drvPath = builtins.seq judged package.drvPath;
      outPath = builtins.seq judged package.outPath;
    }
    // (
      if package ? override then { override = changes: checked (package.override changes); } else { }
    );

  packages = builtins.mapAttrs (_: checked) scope.packages;
in
# An overlay's names cannot depend on `final`, so they come from the other base.
builtins.mapAttrs (name: _: final.triton-runtime.${name}) (import ../. { }).packages
// {
  triton-runtime = scope // packages // { inherit packages; };
}
