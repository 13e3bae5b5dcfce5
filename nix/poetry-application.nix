# triton-runtime-py: the commands alone, for a host that has its own tritonserver.
{ pkgs, poetry2nix }:
(import poetry2nix { inherit pkgs; }).mkPoetryApplication {
  projectDir = ../.;
  python = pkgs.python312;
  preferWheels = true;
  extras = [ ];
  TRITON_RUNTIME_WITHOUT_SERVER = "1";
  checkGroups = [ ];
  meta = {
    mainProgram = "triton-runtime";
    platforms = [ (import ./lib.nix).system ];
  };
}
