{
  backendLibrary,
  licenses,
  loadWheels,
  mkBackend,
  project,
  pythonEnvironment,
}:
let
  pinned = loadWheels ./wheels.json;
  engine = pythonEnvironment {
    inherit (pinned.vllm) version;
    pname = "vllm-engine";
    wheels = [ pinned.vllm ];
    zig = pinned.ziglang;
  };
in
mkBackend {
  name = "vllm";
  inherit (project) version;
  src = ../../backends/vllm;
  wheels = [ backendLibrary ];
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
