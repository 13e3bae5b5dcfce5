{
  licenses,
  loadWheels,
  mkBackend,
  project,
  pythonEnvironment,
}:
let
  wheels = loadWheels ./wheels.json;
  engine = pythonEnvironment {
    inherit (wheels.vllm) version;
    pname = "vllm-engine";
    wheels = [ wheels.vllm ];
    zig = wheels.ziglang;
  };
in
mkBackend {
  name = "vllm";
  inherit (project) version;
  src = ../../backends/vllm;
  childWheels = [ engine ];
  meta = {
    description = "Triton backend that runs language models on vLLM, with its CUDA wheels";
    license = with licenses; [
      asl20
      bsd3
      mit
      nvidiaCudaRedist
      nvidiaCudnn
    ];
  };
}
