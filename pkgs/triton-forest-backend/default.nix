{
  backendLibrary,
  licenses,
  loadWheels,
  mkBackend,
  project,
}:
mkBackend {
  name = "fil";
  # With a server pin, triton-fil-backend is NVIDIA's.
  pname = "triton-forest-backend";
  inherit (project) version;
  src = ../../backends/fil;
  wheels = [
    backendLibrary
    (loadWheels ./wheels.json).treelite
  ];
  meta = {
    description = "Triton backend that runs XGBoost, LightGBM and Treelite forests on the CPU";
    license = with licenses; [
      asl20
      bsd3
    ];
  };
}
