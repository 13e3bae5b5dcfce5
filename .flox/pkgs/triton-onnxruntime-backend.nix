{ pkgs }: (import ../.. { inherit pkgs; })."triton-onnxruntime-backend"
