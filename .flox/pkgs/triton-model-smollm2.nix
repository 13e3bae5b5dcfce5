{ pkgs }: (import ../.. { inherit pkgs; })."triton-model-smollm2"
