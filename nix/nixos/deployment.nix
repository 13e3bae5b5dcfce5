/**
  What `deployment` or `deploymentFile` adds to the service.

  # Arguments

  - `config`, `lib`, `pkgs`: those of the module
  - `python`: the path of an interpreter
  - `secretsIn`: gives the names of the secrets among some variables
*/
{
  config,
  lib,
  pkgs,
  python,
  secretsIn,
}:
let
  cfg = config.services.triton;
  hasPath = cfg.deploymentFile != null;
  path = lib.optionalString hasPath (toString cfg.deploymentFile);

  # A string may name a file that is absent now, or that must be built first.
  content =
    if cfg.deployment != null then
      cfg.deployment
    else if builtins.isPath cfg.deploymentFile then
      lib.importTOML cfg.deploymentFile
    else
      { };
  instances = lib.attrValues (content.instances or { });
  secrets = lib.concatMap (instance: secretsIn (instance.env or { })) instances;

  port = toString cfg.port;
  address = if lib.hasInfix ":" cfg.host then "[${cfg.host}]:${port}" else "${cfg.host}:${port}";
  normalized = lib.replaceStrings [ "localhost" ] [ "127.0.0.1" ];
  listen = content.listen or address;

  # A setting may be a boolean, a number or a word.
  isOn = value: builtins.match "1|true|yes" (lib.toLower (toString value)) != null;
  isLinkedByNixos =
    lib.hasPrefix "/etc/" path
    && !builtins.isPath cfg.deploymentFile
    && (config.environment.etc.${lib.removePrefix "/etc/" path}.mode or null) == "symlink";
in
rec {
  isGiven = hasPath || cfg.deployment != null;
  file =
    if hasPath then
      "${cfg.deploymentFile}"
    else
      "${(pkgs.formats.toml { }).generate "triton.toml" cfg.deployment}";
  isOutsideStore = hasPath && !lib.hasPrefix "${builtins.storeDir}/" file;
  addsInstalled = content.installed or true;

  # Options, since variables beside the file would win over the unit's own.
  runArguments = [
    "--host=${cfg.host}"
    "--port=${port}"
    "--"
    file
  ];
  # A director's admin key is in the state that belongs to its file.
  reloadArguments = [
    "--port=${port}"
    "--"
    file
  ];
  check = [
    python
    "-I"
    "${./check_deployment.py}"
    file
    address
  ]
  ++ lib.optional (isOn cfg.settings.TRITON_RUN_INSTALLED) "--adds-installed";

  assertions = [
    {
      assertion = !hasPath || cfg.deployment == null;
      message = "services.triton has both deployment and deploymentFile. Keep one.";
    }
    {
      assertion = !isGiven || !lib.any builtins.isString cfg.models;
      message = "services.triton.models has a string, but the deployment file lists all sources. Move it to `sources` there. Packages and Nix paths may stay.";
    }
    {
      assertion = normalized listen == normalized address;
      message = "The deployment of services.triton has listen = \"${listen}\", but host and port give ${address}. Remove listen, or set those options to match it.";
    }
    {
      assertion = instances == [ ] || !(cfg.settings ? TRITON_RUN_GRPC_PORT);
      message = "The deployment of services.triton has instances, and so no gRPC port. Remove settings.TRITON_RUN_GRPC_PORT.";
    }
    {
      assertion = cfg.acceleration == "cuda" || lib.all (one: one.gpus or [ ] == [ ]) instances;
      message = "The deployment of services.triton gives an instance GPUs, which the service may not use. Set acceleration = \"cuda\".";
    }
    {
      assertion = secrets == [ ];
      message = "The deployment of services.triton would put ${lib.concatStringsSep " and " secrets} in the store, where anyone can read it. Use environmentFile.";
    }
    {
      assertion = !isOutsideStore || builtins.match "(/var)?/tmp/.*" file == null;
      message = "services.triton has a /tmp of its own, and would not see ${path}. Move it.";
    }
    {
      assertion = !isLinkedByNixos;
      message = "environment.etc links ${path} into the store, where services.triton would miss its changes. Give the file itself as deploymentFile, or set that entry's mode to \"0444\".";
    }
  ];
}
