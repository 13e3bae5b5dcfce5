{ pkgs }: (import ../.. { inherit pkgs; })."triton-server"
