# mkEnv: packages merged into one tree shaped like $FLOX_ENV.
{ runJob }:
{
  name ? "triton-env",
  version ? "0",
  paths,
  meta ? { },
}:
let
  inherit (import ./lib.nix) toList unique;
  licenses = builtins.concatMap (package: toList (package.meta.license or [ ])) paths;
in
runJob "merge" {
  inherit version;
  pname = name;
  meta = {
    mainProgram = "triton-runtime";
    license = unique licenses;
  } // meta;
  arguments.packages = paths;
}
// { fromImage = builtins.any (package: package.fromImage or false) paths; }
