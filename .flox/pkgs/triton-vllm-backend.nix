{ pkgs }: (import ../.. { inherit pkgs; })."triton-vllm-backend"
