# The options of `services.triton`. scripts/reference writes docs/nixos-options.md from them.
{
  config,
  lib,
  toml,
  triton,
}:
let
  inherit (lib) literalExpression mkOption types;

  # A string, because Nix would copy a path to the store, where anyone can read it.
  secretFile =
    description: example:
    mkOption {
      inherit description example;
      type = types.nullOr (
        types.addCheck types.str (
          path:
          builtins.match "/[^[:space:]\"'\\]+" path != null && !lib.hasPrefix "${builtins.storeDir}/" path
        )
        // {
          description = "absolute path outside the Nix store, as a string with no space or quote";
        }
      );
      default = null;
    };
in
{
  enable = lib.mkEnableOption "NVIDIA Triton Inference Server, behind the gateway of triton-runtime";

  package = mkOption {
    type = types.package;
    default = triton.triton-server;
    defaultText = literalExpression "pkgs.triton-server";
    description = "The server and the commands. It may also hold backends and models, as the result of `mkProject` does.";
  };

  models = mkOption {
    type = types.listOf (
      types.oneOf [
        types.str
        types.package
        types.path
      ]
    );
    default = [ ];
    example = literalExpression ''[ pkgs.triton-model-minilm ./models "e5=hf://Xenova/e5-small-v2" ]'';
    description = "What to serve. A package is installed, and a path goes through `mkModel`. A string is a source of `triton-runtime run`, which the service fetches when it first starts. Beside a deployment, only packages and paths are allowed, and the deployment may use their models by name.";
  };

  deployment = mkOption {
    type = types.nullOr toml.type;
    default = null;
    example = literalExpression ''{ models.e5 = { source = "hf://Xenova/e5-small-v2"; max_input_tokens = 256; }; }'';
    description = "The content of a deployment file, whose keys are in docs/deployment.md. It goes to the store, and a rebuild that changes it restarts the service.";
  };

  deploymentFile = mkOption {
    type = types.nullOr (
      types.addCheck types.path (path: lib.hasSuffix ".toml" (toString path))
      // {
        description = "absolute path that ends in .toml";
      }
    );
    default = null;
    example = "/srv/triton/triton.toml";
    description = "A deployment file, in the place of `deployment`. A Nix path goes to the store. A string may name a file outside it, which every user must be able to read, and whose edits `systemctl reload triton` takes up.";
  };

  backends = mkOption {
    type = types.listOf types.package;
    default =
      if config.services.triton.acceleration == "cuda" then
        [
          triton.triton-onnxruntime-backend-cuda
          triton.triton-transformers-backend-torch-cuda
        ]
      else
        [
          triton.triton-onnxruntime-backend
          triton.triton-transformers-backend
        ];
    defaultText = lib.literalMD "Those for ONNX and Hub models, with CUDA if `acceleration` asks for it";
    example = literalExpression "[ pkgs.triton-torch-backend ]";
    description = "The backends to install. The Python backend is added, unless this list or `package` has one.";
  };

  host = mkOption {
    type = types.nonEmptyStr;
    default = "127.0.0.1";
    example = "0.0.0.0";
    description = "The address to listen on. A deployment's `listen`, if it has one, must agree with this and `port`. Any address but loopback needs `apiKeyFile`, or else `settings.TRITON_RUN_OPEN`.";
  };

  port = mkOption {
    type = types.ints.between 1024 65535;
    default = 8000;
    description = "The gateway's port, which has every route and the metrics.";
  };

  openFirewall = mkOption {
    type = types.bool;
    default = false;
    description = "Whether to open `port`, and any `settings.TRITON_RUN_GRPC_PORT`, in the firewall.";
  };

  acceleration = mkOption {
    type = types.enum [
      false
      "cuda"
    ];
    default = if config.nixpkgs.config.cudaSupport or false then "cuda" else false;
    defaultText = lib.literalMD "`\"cuda\"` with `nixpkgs.config.cudaSupport`, and otherwise `false`";
    example = "cuda";
    description = "Whether the service may use NVIDIA's GPUs. The host needs the driver too, with `hardware.graphics.enable`.";
  };

  settings = mkOption {
    type = types.attrsOf (
      types.oneOf [
        types.bool
        types.int
        types.float
        types.str
      ]
    );
    default = { };
    example = {
      TRITON_RUN_GRPC_PORT = 8001;
    };
    description = "Variables for the service, as docs/settings.md lists them. They are in the store, so a secret is refused.";
  };

  apiKeyFile = secretFile "A file of API keys, one on each line. With it, every request needs one." "/run/secrets/triton-keys";
  adminKeyFile = secretFile "A file with the key for the routes that administer Triton." "/run/secrets/triton-admin-key";
  tls.certificateFile = secretFile "The gateway's certificate and its chain, in PEM form." "/var/lib/acme/example.org/fullchain.pem";
  tls.keyFile = secretFile "The private key of that certificate." "/var/lib/acme/example.org/key.pem";
  environmentFile = secretFile "A file of `NAME=value` lines, for secrets such as `HF_TOKEN` and a bucket's keys." "/run/secrets/triton.env";
}
