# What a build of ours reads, so that a project from `triton-runtime init` needs no clone of it.
{ runJob }:
let
  inherit (import ./lib.nix) isLitter;
  kept = [
    "LICENSE"
    "backends"
    "default.nix"
    "flake.lock"
    "flake.nix"
    "nix"
    "pkgs"
    "pyproject.toml"
    "python"
    "scripts"
    "stub"
    "template"
  ];
in
runJob "links" {
  pname = "triton-runtime-flake";
  arguments.links."share/triton-runtime/flake" = builtins.path {
    name = "triton-runtime";
    path = ../.;
    filter =
      path: _type:
      if dirOf path == toString ../. then builtins.elem (baseNameOf path) kept else !isLitter path;
  };
}
