# Ties the functions in this directory and the packages in pkgs/ to one base.
{ base }:
let
  inherit (import ./lib.nix) cleanSource makeOverridable;

  withScope = f: builtins.intersectAttrs (builtins.functionArgs f) scope;
  call = file: let f = import file; in f (withScope f);
  callPackage = file: let f = import file; in makeOverridable f (withScope f);

  # What users may call. docs/packages.md is the reference.
  lib = {
    fetchHub = call ./fetch-hub.nix;
    mkBackend = call ./mk-backend.nix;
    mkEnv = call ./mk-env.nix;
    mkModel = call ./mk-model.nix;
    wheelsFrom = file: builtins.attrValues (scope.loadWheels file);
  };

  ownPackages = builtins.listToAttrs (
    map (entry: {
      name = builtins.replaceStrings [ ".nix" ] [ "" ] entry;
      value = callPackage (../pkgs + "/${entry}");
    }) (builtins.attrNames (builtins.readDir ../pkgs))
  );

  packages = nvidia.backends // ownPackages;
  nvidia = call (if builtins.pathExists ./pins/server.json then ./image.nix else ./nvidia-wheel.nix);

  scope = lib // ownPackages // {
    inherit base nvidia;
    licenses = import ./licenses.nix;
    project = (builtins.fromTOML (builtins.readFile ../pyproject.toml)).tool.poetry;
    runJob = import ./run-job.nix {
      inherit (base) fetchWheel;
      python = [ base.python ];
    };
    inherit (call ./wheels.nix) loadWheels lockedWheels stubPath wheelPath;
    condaPackages = call ./conda.nix;
    # What our Python-based backends share, in the shape of a wheel.
    backendLibrary = scope.runJob "library" {
      pname = "triton-backend-library";
      arguments = { name = "triton_backend"; source = cleanSource ../python/triton_backend; };
    } // { file = "triton_backend"; requires = [ ]; };
    pinnedWheels = scope.loadWheels ./pins/wheels.json;
    # What reading a repository imports. Of tritonclient it uses only the schema.
    checkWheels = with scope.pinnedWheels; [
      onnx
      (tritonclient.override { requires = [ protobuf ]; })
    ];
  };
in
packages // lib // { inherit lib packages; }
