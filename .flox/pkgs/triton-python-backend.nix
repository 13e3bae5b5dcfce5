{ pkgs }: (import ../.. { inherit pkgs; })."triton-python-backend"
