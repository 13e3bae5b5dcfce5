{
  backendLibrary,
  licenses,
  loadWheels,
  mkBackend,
  project,
}:
mkBackend {
  name = "pytorch";
  variant = "cuda";
  pname = "triton-torch-backend-cuda";
  inherit (project) version;
  src = ../../backends/pytorch;
  wheels = [
    backendLibrary
    (loadWheels ./wheels.json).torchvision
  ];
  meta = {
    description = "Triton backend that runs PyTorch models on the CPU or a GPU, with its CUDA wheels";
    license = with licenses; [
      asl20
      bsd3
      nvidiaCudaRedist
      nvidiaCudnn
    ];
  };
}
