{ licenses, nvidia }:
let
  cause = if nvidia.fromImage then "the pinned image gave none" else "no image is pinned";
  absent = throw ''
    triton-tensorrt-backend comes from one of NVIDIA's images, and ${cause}. Run:
      triton-runtime pin server nvidia/tritonserver:26.02-py3
    docs/servers.md says how to name the registry.'';
in
# Without one it can still be listed and described.
nvidia.backends.triton-tensorrt-backend or rec {
  inherit (nvidia) version;
  type = "derivation";
  pname = "triton-tensorrt-backend";
  name = "${pname}-${version}";
  drvPath = absent;
  outPath = absent;
  fromImage = true;
  meta = {
    description = "NVIDIA's tensorrt backend for Triton, with the libraries that it needs";
    license = with licenses; [ asl20 nvidiaTensorrt ];
  };
}
