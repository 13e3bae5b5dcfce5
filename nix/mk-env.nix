# mkEnv: packages merged into one tree shaped like $FLOX_ENV.
{ runJob }:
{
  name ? "triton-env",
  version ? "0",
  paths,
  meta ? { },
}:
let
  inherit (import ./lib.nix) runtimeModules toList unique;
  licenses = builtins.concatMap (package: toList (package.meta.license or [ ])) paths;
in
runJob "merge" {
  inherit version;
  pname = name;
  meta = {
    mainProgram = "triton-runtime";
    license = unique licenses;
  } // meta;
  pythonPath = [ (runtimeModules "triton-merge-rules" "/base(/errors[.]py)?|/shipping(/merging[.]py)?") ];
  arguments.packages = paths;
}
// { fromImage = builtins.any (package: package.fromImage or false) paths; }
