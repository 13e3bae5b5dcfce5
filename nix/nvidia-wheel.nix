# NVIDIA's binaries, taken from their nvidia-pytriton wheel and relocated into the store.
{ base, licenses, pinnedWheels, runJob }:
let
  version = "2.51.0";
  wheel = pinnedWheels.nvidia-pytriton;
  root = "pytriton/tritonserver";

  extract =
    pname: providers: texts: directories:
    runJob "extract" {
      inherit pname version;
      tools = [ "pyelftools" ];
      arguments = {
        inherit directories providers texts;
        inherit (base) toolchain;
        archive = wheel.src;
        components = [
          {
            inherit (wheel) version;
            name = "nvidia-pytriton";
            purl = "pkg:pypi/nvidia-pytriton@${wheel.version}";
          }
        ];
        # 32 MB that only the stub for Python 3.13 uses.
        exclude = [ "*/libpython3*" ];
      };
    };
in
rec {
  inherit version;
  fromImage = false;
  backends = { };
  # The wheel brings CUDA's runtime library.
  license = with licenses; [ asl20 bsd3 nvidiaCudaRedist ];

  server = extract "nvidia-tritonserver" [ ] { TRITON_VERSION = version; } {
    bin = [ "${root}/bin/tritonserver" ];
    lib = [ "nvidia_pytriton.libs/*" ];
    "share/licenses/nvidia-pytriton" = [ "*.dist-info/licenses/*" ];
  };

  pythonBackend = extract "nvidia-python-backend" [ server ] { } {
    "." = [
      "${root}/backends/python/*"
      "${root}/python_backend_stubs/3.12/*"
    ];
  };
}
