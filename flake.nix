{
  description = "NVIDIA Triton, its backends and its models as small, hash-pinned packages";

  inputs = {
    nixpkgs.url = "github:NixOS/nixpkgs/46db2e09e1d3f113a13c0d7b81e2f221c63b8ce9";

    # poetry2nix is unmaintained, so it gets the nixpkgs 24.11 that it is known to work with,
    # and only triton-runtime-py depends on either.
    nixpkgs-poetry2nix.url = "github:NixOS/nixpkgs/50ab793786d9de88ee30ec4e4c24fb4236fc2674";
    poetry2nix = {
      url = "github:nix-community/poetry2nix/ce2369db77f45688172384bbeb962bc6c2ea6f94";
      flake = false;
    };
  };

  # Inputs are fetched when first used, so nothing under `offline` may touch one.
  outputs =
    inputs:
    let
      system = "x86_64-linux";
      pkgs = supported inputs.nixpkgs;
      connected = import ./. { inherit pkgs; };
      offline = import ./. { };

      # Releases of nixpkgs that have this file stop an older Nix with an error far from the cause.
      supported =
        nixpkgs:
        if
          builtins.compareVersions builtins.nixVersion "2.18" < 0
          && builtins.pathExists "${nixpkgs}/lib/minfeatures.nix"
        then
          throw "triton-runtime's nixpkgs needs Nix 2.18 or later, and this is ${builtins.nixVersion}. Upgrade Nix, or use the offline base: scripts/build."
        else
          nixpkgs.legacyPackages.${system};

      # The others hold gigabytes of CUDA's wheels, or need a pinned image.
      checked = [
        "triton-env"
        "triton-env-torch"
        "triton-forest-backend"
        "triton-model-smollm2"
      ];
    in
    {
      packages.${system} = connected.packages // {
        default = connected.triton-env;
        triton-runtime-py = import ./nix/poetry-application.nix {
          pkgs = inputs.nixpkgs-poetry2nix.legacyPackages.${system};
          inherit (inputs) poetry2nix;
        };
      };

      legacyPackages.${system} = { inherit offline; };

      lib = connected.lib // {
        offline = offline.lib;
      };

      overlays.default = import ./nix/overlay.nix;

      nixosModules.default = {
        imports = [ ./nix/nixos ];
      };

      templates.default = {
        path = ./template;
        description = "A Python model and a model from the Hub, served by Triton";
        welcomeText = builtins.readFile ./template/README.md;
      };

      formatter.${system} = pkgs.nixfmt-tree;

      checks.${system} =
        connected.checks
        // pkgs.lib.getAttrs checked connected
        // {
          formatting = pkgs.runCommand "formatting" { } ''
            find ${inputs.self} -name '*.nix' -exec ${pkgs.nixfmt}/bin/nixfmt --check {} +
            touch $out
          '';
        };

      devShells.${system}.default = pkgs.mkShell {
        packages = [
          pkgs.bats
          pkgs.bubblewrap
          pkgs.nixfmt
          pkgs.python312
          pkgs.ruff
          pkgs.shellcheck
          pkgs.statix
        ];
      };
    };
}
