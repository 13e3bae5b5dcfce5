# What a build of ours reads, so that a project from `triton-runtime init` needs no clone of it.
{ runJob }:
runJob "links" {
  pname = "triton-runtime-flake";
  arguments.links."share/triton-runtime/flake" = import ./part-of-source.nix "triton-runtime" [
    "CHANGELOG.md"
    "LICENSE"
    "README.md"
    "backends"
    "default.nix"
    "docs"
    "flake.lock"
    "flake.nix"
    "k8s"
    "monitoring"
    "nix"
    "pkgs"
    "pyproject.toml"
    "python"
    "scripts"
    "stub"
    "template"
  ];
}
