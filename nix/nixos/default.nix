# The NixOS module: `triton-runtime run` as a hardened service. docs/nixos.md shows how to use it.
{
  config,
  lib,
  pkgs,
  utils,
  ...
}:
let
  cfg = config.services.triton;
  triton = pkgs.triton-runtime or (import ../overlay.nix pkgs pkgs).triton-runtime;
  # The units that our commands write have the same.
  shared = lib.importTOML ../../python/triton_runtime/host/units.toml;
  hasGpus = cfg.acceleration == "cuda";
  forGpus = key: lib.optionals hasGpus (lib.splitString " " shared.before_gpus.${key});

  asPackage =
    model:
    if builtins.isPath model then
      triton.mkModel {
        name = (import ../lib.nix).storeName (baseNameOf model);
        src = model;
      }
    else
      model;
  models = lib.partition builtins.isString cfg.models;
  given = [ cfg.package ] ++ cfg.backends;
  installed = triton.mkEnv {
    name = "triton-service";
    paths =
      given
      ++ lib.optional (
        !lib.any (package: package.hasPythonBackend or false) given
      ) triton.triton-python-backend
      ++ map asPackage models.wrong;
  };

  credentials = lib.filterAttrs (_: file: file != null) {
    TRITON_OPENAI_API_KEY_FILE = cfg.apiKeyFile;
    TRITON_ADMIN_KEY_FILE = cfg.adminKeyFile;
    TRITON_TLS_CERT_FILE = cfg.tls.certificateFile;
    TRITON_TLS_KEY_FILE = cfg.tls.keyFile;
  };
  secretsIn =
    variables:
    lib.filter (name: builtins.match ".*_(KEY|TOKEN)" name != null) (lib.attrNames variables);
  secrets = secretsIn cfg.settings;
  isGuarded = cfg.apiKeyFile != null || cfg.environmentFile != null || cfg.settings ? TRITON_RUN_OPEN;

  deployment = import ./deployment.nix {
    inherit
      config
      lib
      pkgs
      secretsIn
      ;
    inherit (triton) python;
  };
  program = "${installed}/bin/triton-runtime";
  run = [
    program
    "run"
  ]
  ++ (if deployment.isGiven then deployment.runArguments else [ "--" ] ++ models.right);

  reload = [
    program
    "reload"
  ]
  ++ lib.optionals deployment.isGiven deployment.reloadArguments;
  checks = lib.optional deployment.isGiven deployment.check;
  execLines = map utils.escapeSystemdExecArgs;
  mayFetch = deployment.isGiven || models.right != [ ];

  # systemd reads a % as a specifier.
  literally =
    value:
    lib.replaceStrings [ "%" ] [ "%%" ] (if lib.isString value then value else builtins.toJSON value);
in
{
  options.services.triton = import ./options.nix {
    inherit config lib triton;
    toml = pkgs.formats.toml { };
  };

  config = lib.mkIf cfg.enable {
    assertions = [
      {
        assertion = cfg.models != [ ] || deployment.isGiven || lib.getName cfg.package != "triton-server";
        message = "services.triton has nothing to serve. Set services.triton.models, deployment or deploymentFile.";
      }
      {
        assertion = isGuarded || builtins.match "localhost|::1|127[.].*" cfg.host != null;
        message = "Other hosts could use services.triton on ${cfg.host} with no key. Set apiKeyFile, or else settings.TRITON_RUN_OPEN = true.";
      }
      {
        assertion = (cfg.tls.certificateFile == null) == (cfg.tls.keyFile == null);
        message = "services.triton.tls needs both certificateFile and keyFile. Set both.";
      }
      {
        assertion = secrets == [ ];
        message = "services.triton.settings would put ${lib.concatStringsSep " and " secrets} in the store, where anyone can read it. Use apiKeyFile, adminKeyFile or environmentFile.";
      }
    ]
    ++ deployment.assertions;

    services.triton.settings = {
      TRITON_HOST = cfg.host;
      TRITON_HTTP_PORT = cfg.port;
      TRITON_RUN_INSTALLED = lib.mkDefault deployment.addsInstalled;
      CUDA_VISIBLE_DEVICES = lib.mkIf (!hasGpus) (lib.mkDefault "-1");
    };

    systemd.services.triton = {
      description = "Triton";
      wantedBy = [ "multi-user.target" ];
      wants = lib.optional mayFetch "network-online.target" ++ forGpus "Wants";
      after = [
        "network.target"
        "network-online.target"
      ]
      ++ forGpus "After";
      startLimitIntervalSec = 0;
      unitConfig.RequiresMountsFor = lib.mkIf deployment.isOutsideStore [
        (builtins.toJSON (literally deployment.file))
      ];
      environment =
        lib.mapAttrs (_: literally) cfg.settings
        // lib.mapAttrs (name: _: "%d/${name}") credentials
        // shared.own_variables;
      serviceConfig =
        # So that a host can loosen one by defining it.
        lib.mapAttrs (_: lib.mkDefault) (shared.supervised // shared.hardening // shared.system_hardening)
        // lib.optionalAttrs hasGpus shared.gpus
        // shared.own_directories
        // {
          ExecStartPre = execLines checks;
          ExecStart = utils.escapeSystemdExecArgs run;
          # A host that defines its own keeps it.
          ExecReload = lib.mkDefault (execLines (checks ++ [ reload ]));
          DynamicUser = true;
          LoadCredential = lib.mapAttrsToList (name: file: "${name}:${literally file}") credentials;
          EnvironmentFile = lib.mkIf (cfg.environmentFile != null) (literally cfg.environmentFile);
          # It may have a model to fetch. `run` limits the loading.
          TimeoutStartSec = lib.mkDefault "infinity";
        };
    };

    networking.firewall.allowedTCPPorts = lib.mkIf cfg.openFirewall (
      [ cfg.port ]
      ++ lib.optional (cfg.settings ? TRITON_RUN_GRPC_PORT) (
        lib.toInt (toString cfg.settings.TRITON_RUN_GRPC_PORT)
      )
    );

    # For `triton-runtime status` and the clients.
    environment.systemPackages = [ installed ];
    system.build.triton = installed;
  };
}
