{
  backendLibrary,
  licenses,
  loadWheels,
  mkBackend,
  project,
}:
mkBackend {
  name = "onnxruntime";
  variant = "cuda";
  inherit (project) version;
  src = ../../backends/onnxruntime;
  wheels = [
    backendLibrary
    (loadWheels ./wheels.json).onnxruntime-gpu
  ];
  meta = {
    description = "Triton backend that runs ONNX models on the CPU or a GPU, with its CUDA wheels";
    license = with licenses; [
      asl20
      mit
      nvidiaCudaRedist
      nvidiaCudnn
    ];
  };
}
