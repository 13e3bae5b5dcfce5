{ pkgs }: (import ../.. { inherit pkgs; })."triton-tensorrt-backend"
