{
  licenses,
  loadWheels,
  mkBackend,
  project,
}:
mkBackend {
  name = "vllm";
  inherit (project) version;
  src = ../../backends/vllm;
  childWheels = [ (loadWheels ./wheels.json).vllm ];
  meta = {
    description = "Triton backend that runs language models on vLLM, with its CUDA wheels";
    license = with licenses; [
      asl20
      bsd3
      nvidiaCudaRedist
      nvidiaCudnn
    ];
  };
}
