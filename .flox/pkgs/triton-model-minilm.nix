{ pkgs }: (import ../.. { inherit pkgs; })."triton-model-minilm"
