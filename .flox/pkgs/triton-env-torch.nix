{ pkgs }: (import ../.. { inherit pkgs; })."triton-env-torch"
