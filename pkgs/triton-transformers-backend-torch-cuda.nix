{
  backendLibrary,
  licenses,
  loadWheels,
  mkBackend,
  project,
  wheelsFrom,
}:
mkBackend {
  name = "transformers";
  variant = "torch-cuda";
  inherit (project) version;
  src = ../backends/transformers;
  wheels = [
    backendLibrary
    (loadWheels ./triton-torch-backend-cuda/wheels.json).torchvision
  ]
  ++ wheelsFrom ./triton-transformers-backend-torch/wheels.json;
  meta = {
    description = "Triton backend that runs transformers' models on the CPU or a GPU, with its CUDA wheels";
    license = with licenses; [
      asl20
      bsd3
      gpl3Plus
      mit
      nvidiaCudaRedist
      nvidiaCudnn
    ];
  };
}
