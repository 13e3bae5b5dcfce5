# A recent nixpkgs, with what poetry2nix relies on in the one that we pin for it.
nixpkgs:
let
  ignoringTomli =
    package: package // { override = given: package.override (removeAttrs given [ "tomli" ]); };
  python = _final: prev: {
    isPy27 = false;
    build = ignoringTomli prev.build;
    pyproject-hooks = ignoringTomli prev.pyproject-hooks;
  };
  pkgs = import nixpkgs {
    system = "x86_64-linux";
    overlays = [ (_final: _prev: { pythonPackagesExtensions = [ python ]; }) ];
  };
  licenses = pkgs.lib.filterAttrs (_: builtins.isAttrs) pkgs.lib.licenses;
in
pkgs
// {
  lib = pkgs.lib // {
    inherit licenses;
  };
}
