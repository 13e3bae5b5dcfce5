{ pkgs }: (import ../.. { inherit pkgs; })."triton-torch-backend"
