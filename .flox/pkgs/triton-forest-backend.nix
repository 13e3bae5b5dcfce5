{ pkgs }: (import ../.. { inherit pkgs; })."triton-forest-backend"
