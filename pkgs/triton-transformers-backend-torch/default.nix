{
  backendLibrary,
  licenses,
  mkBackend,
  project,
  triton-torch-backend,
  wheelsFrom,
}:
mkBackend {
  name = "transformers";
  variant = "torch";
  inherit (project) version;
  src = ../../backends/transformers;
  wheels = [
    backendLibrary
    triton-torch-backend.pytorch
  ]
  ++ wheelsFrom ./wheels.json;
  meta = {
    description = "Triton backend that runs transformers' pipelines on the CPU, and exports models to ONNX";
    license = with licenses; [
      asl20
      bsd3
      gpl3Plus
      issl
      mit
    ];
  };
}
