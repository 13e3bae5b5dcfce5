{
  description = "My models, served by Triton";

  inputs.triton-runtime.url = "flake:triton-runtime";

  outputs =
    { triton-runtime, ... }:
    let
      system = "x86_64-linux";
      on = base: import ./. { triton = base; };
    in
    {
      packages.${system}.default = on (triton-runtime.lib // triton-runtime.packages.${system});

      # This needs no nixpkgs. The scripts/build of triton-runtime fetches its inputs.
      legacyPackages.${system}.offline = on triton-runtime.legacyPackages.${system}.offline;
    };
}
