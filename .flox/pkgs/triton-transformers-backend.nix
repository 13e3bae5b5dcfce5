{ pkgs }: (import ../.. { inherit pkgs; })."triton-transformers-backend"
