# As much of NixOS as makes a unit, since a pruned copy of nixpkgs cannot evaluate a whole system.
{ nixpkgs, modules }:
let
  own = [
    "config/system-path"
    "misc/assertions"
    "misc/extra-arguments"
    "misc/nixpkgs"
    "services/networking/firewall"
    "system/boot/systemd"
    "system/build"
    "system/etc/etc"
  ];
  theRest =
    { lib, ... }:
    {
      # What those read of the modules that are left out.
      options = lib.mapAttrsRecursive (_: default: lib.mkOption { inherit default; }) {
        services.openssh.enable = false;
        networking.nftables.enable = false;
        services.firewalld.enable = false;
        boot.isContainer = false;
        boot.kernelParams = [ ];
      };
      config._module.check = false;
    };
in
import (nixpkgs + "/nixos/lib/eval-config.nix") {
  inherit modules;
  system = null;
  baseModules = map (name: nixpkgs + "/nixos/modules/${name}.nix") own ++ [ theRest ];
}
