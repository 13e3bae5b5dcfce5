{
  backendLibrary,
  licenses,
  mkBackend,
  pinnedWheels,
  project,
}:
mkBackend {
  name = "onnxruntime";
  inherit (project) version;
  src = ../backends/onnxruntime;
  wheels = [
    backendLibrary
    # The Python module holds its own copy of this library.
    (pinnedWheels.onnxruntime.override { exclude = [ "onnxruntime/capi/libonnxruntime.so.*" ]; })
  ];
  meta = {
    description = "Triton backend that runs ONNX models on the CPU";
    license = with licenses; [
      asl20
      mit
    ];
  };
}
