{
  mkEnv,
  ownSource,
  project,
  triton-model-minilm,
  triton-onnxruntime-backend,
  triton-python-backend,
  triton-server,
  triton-transformers-backend,
}:
mkEnv {
  inherit (project) version;
  paths = [
    triton-server
    triton-python-backend
    triton-onnxruntime-backend
    triton-transformers-backend
    triton-model-minilm
    ownSource
  ];
  meta.description = "Triton with the Python, ONNX Runtime and transformers backends and the MiniLM model";
}
