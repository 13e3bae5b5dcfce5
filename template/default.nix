{
  triton ? import <triton-runtime> { pkgs = import <nixpkgs> { }; },
}:
triton.mkProject {
  name = "my-models";
  version = "0.1.0";
  src = ./.;
  # More than those for Python, ONNX and Hub models, such as triton.triton-torch-backend.
  backends = [ ];
}
