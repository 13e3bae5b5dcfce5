{
  licenses,
  nvidia,
  runJob,
  sourceTypes,
}:
let
  cause = if nvidia.fromImage then "the pinned image gave none" else "no image is pinned";
in
nvidia.backends.triton-tensorrt-backend or (
  runJob "absent" {
    inherit (nvidia) version;
    pname = "triton-tensorrt-backend";
    arguments.message = ''
      triton-tensorrt-backend comes from one of NVIDIA's images, and ${cause}. Run:
        triton-runtime pin server nvidia/tritonserver:26.09-py3
      triton-runtime manual servers finds the page that says how to name the registry.'';
    meta = {
      description = "NVIDIA's tensorrt backend for Triton, with the libraries that it needs";
      license = with licenses; [
        asl20
        nvidiaTensorrt
      ];
      sourceProvenance = [ sourceTypes.binaryNativeCode ];
    };
  }
  // {
    fromImage = true;
  }
)
