# For `nix flake check`, on either base.
{ runJob, triton-env }:
{
  demo = runJob "demo" {
    pname = "triton-demo";
    arguments.packages = triton-env;
  };
}
