{
  backendLibrary,
  licenses,
  loadWheels,
  mkBackend,
  pinnedWheels,
  project,
}:
mkBackend {
  name = "transformers";
  variant = "cuda";
  inherit (project) version;
  src = ../backends/transformers;
  wheels = with pinnedWheels; [
    backendLibrary
    (loadWheels ./triton-onnxruntime-backend-cuda/wheels.json).onnxruntime-gpu
    (safetensors.override { requires = [ ]; })
    (tokenizers.override { requires = [ ]; })
  ];
  meta = {
    description = "Triton backend that embeds, reranks and classifies text with ONNX Runtime on a GPU";
    license = with licenses; [
      asl20
      mit
      nvidiaCudaRedist
      nvidiaCudnn
    ];
  };
}
