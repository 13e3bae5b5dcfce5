# What scripts/run serves from: a merge of the packages that it has chosen.
{
  # The names of the packages, as a JSON list.
  packages,
  # "true" if TRITON_VLLM_PYTHON names the engine, so that ours need not be downloaded.
  hasOwnVllm,
}:
let
  inherit (builtins) fromJSON;
  ours = import ../. { };

  withoutEngine = ours.triton-vllm-backend.override {
    mkBackend = arguments: ours.mkBackend (arguments // { childWheels = [ ]; });
  };
  named =
    name: if name == "triton-vllm-backend" && fromJSON hasOwnVllm then withoutEngine else ours.${name};
in
{
  environment = ours.mkEnv {
    name = "triton-run";
    inherit (ours.triton-env) version;
    paths = map named (fromJSON packages);
  };
}
