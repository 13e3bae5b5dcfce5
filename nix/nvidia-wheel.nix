# NVIDIA's binaries, taken from their nvidia-pytriton wheel and relocated into the store.
{
  base,
  licenses,
  pinnedWheels,
  runJob,
}:
let
  version = "2.51.0";
  wheel = pinnedWheels.nvidia-pytriton;
  fromWheel =
    job: pname: arguments:
    runJob job {
      inherit pname version;
      tools = [ "pyelftools" ];
      arguments = arguments // {
        inherit (base) toolchain;
        archive = wheel.src;
        components = [
          {
            inherit (wheel) version;
            name = "nvidia-pytriton";
            purl = "pkg:pypi/nvidia-pytriton@${wheel.version}";
          }
        ];
      };
    };
in
rec {
  inherit version;
  fromImage = false;
  backends = { };
  # The wheel brings CUDA's runtime library.
  license = with licenses; [
    asl20
    bsd3
    nvidiaCudaRedist
  ];

  server = fromWheel "extract" "nvidia-tritonserver" {
    texts.TRITON_VERSION = version;
    directories = {
      bin = [ "pytriton/tritonserver/bin/tritonserver" ];
      "caches/local" = [ "pytriton/tritonserver/caches/local/*" ];
      lib = [ "nvidia_pytriton.libs/*" ];
      "share/licenses/nvidia-pytriton" = [ "*.dist-info/licenses/*" ];
    };
    # 32 MB that no stub uses once it is mended.
    exclude = [ "*/libpython3*" ];
  };
  pythonBackend = fromWheel "python_binaries" "nvidia-python-backend" { inherit server; };
}
