{
  backendLibrary,
  licenses,
  mkBackend,
  pinnedWheels,
  project,
}:
mkBackend {
  name = "transformers";
  inherit (project) version;
  src = ../backends/transformers;
  wheels = with pinnedWheels; [
    backendLibrary
    (onnxruntime.override { exclude = [ "onnxruntime/capi/libonnxruntime.so.*" ]; })
    # What these require is for other frameworks, and for downloading from the Hub.
    (safetensors.override { requires = [ ]; })
    (tokenizers.override { requires = [ ]; })
  ];
  meta = {
    description = "Triton backend that embeds, reranks and classifies text with ONNX Runtime";
    license = with licenses; [
      asl20
      mit
    ];
  };
}
