{
  backendLibrary,
  condaPackages,
  licenses,
  mkBackend,
  project,
}:
let
  pytorch = condaPackages {
    pname = "pytorch-cpu";
    version = "2.13.0";
    pins = ./conda.json;
    # MKL's parts for clusters, and files for compilers.
    exclude = [
      "lib/libmkl_blacs*"
      "lib/libmkl_cdft*"
      "lib/libmkl_scalapack*"
      "include"
      "lib/cmake"
    ];
  };
in
mkBackend {
  name = "pytorch";
  # With a server pin, triton-pytorch-backend is NVIDIA's.
  pname = "triton-torch-backend";
  inherit (project) version;
  src = ../../backends/pytorch;
  wheels = [
    backendLibrary
    pytorch
  ];
  meta = {
    description = "Triton backend that runs PyTorch models on the CPU";
    license = with licenses; [
      asl20
      bsd3
      issl
    ];
  };
}
// {
  inherit pytorch;
}
