{
  mkEnv,
  ownSource,
  project,
  triton-model-minilm,
  triton-onnxruntime-backend,
  triton-python-backend,
  triton-server,
  triton-torch-backend,
  triton-transformers-backend,
  triton-transformers-backend-torch,
}:
mkEnv {
  name = "triton-env-torch";
  inherit (project) version;
  paths = [
    triton-server
    triton-python-backend
    triton-onnxruntime-backend
    triton-torch-backend
    # For a bundle of models that have been exported, which then needs no PyTorch.
    triton-transformers-backend
    triton-transformers-backend-torch
    triton-model-minilm
    ownSource
  ];
  meta.description = "What triton-env has, with PyTorch and transformers for the CPU";
}
