# Builds only where a builder can see the host. Give it a new name, or Nix reuses its answer.
{ name }:
derivation {
  inherit name;
  inherit (import ./lib.nix) system;
  builder = "/bin/sh";
  args = [
    "-c"
    "test -e /usr/bin/env && : > $out"
  ];
}
