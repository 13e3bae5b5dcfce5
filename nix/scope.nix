# Ties the functions in this directory and the packages in pkgs/ to one base.
{ base }:
let
  inherit (import ./lib.nix) cleanSource makeOverridable;

  # The parts of the scope that a file's function names.
  withScope =
    file: f:
    let
      wanted = builtins.functionArgs f;
      unknown = builtins.filter (name: !(wanted.${name} || scope ? ${name})) (builtins.attrNames wanted);
    in
    if unknown == [ ] then
      builtins.intersectAttrs wanted scope
    else
      throw "${toString file} takes ${builtins.head unknown}, which is no function or package of triton-runtime.";
  call = file: import file (withScope file (import file));
  callPackage = file: makeOverridable (import file) (withScope file (import file));

  # Each NAME.nix and NAME/default.nix in a directory, by its NAME.
  packagesIn =
    directory:
    let
      isPackage =
        entry:
        builtins.match ".*[.]nix" entry != null
        || builtins.pathExists (directory + "/${entry}/default.nix");
      entries = builtins.filter isPackage (builtins.attrNames (builtins.readDir directory));
    in
    builtins.listToAttrs (
      map (entry: {
        name = builtins.replaceStrings [ ".nix" ] [ "" ] entry;
        value = callPackage (directory + "/${entry}");
      }) entries
    );

  # What users may call. docs/packages.md is the reference.
  lib = {
    fetchHub = call ./fetch-hub.nix;
    mkBackend = call ./mk-backend.nix;
    mkEnv = call ./mk-env.nix;
    mkModel = call ./mk-model.nix;
    mkProject = call ./mk-project.nix;
    inherit (wheels) wheelsFrom;
  };

  wheels = call ./wheels.nix;
  ownPackages = packagesIn ../pkgs;
  packages = nvidia.backends // ownPackages;
  nvidia = call (if builtins.pathExists ./pins/server.json then ./image.nix else ./nvidia-wheel.nix);
  project = (builtins.fromTOML (builtins.readFile ../pyproject.toml)).tool.poetry;

  scope =
    lib
    // ownPackages
    // {
      inherit
        base
        nvidia
        packagesIn
        project
        ;
      inherit (import ./meta.nix) licenses sourceTypes;
      inherit (wheels)
        loadWheels
        lockedWheels
        provenanceOf
        stubPath
        wheelPath
        ;
      # The version of a package that holds our code beside something that has its own.
      withOurVersion = theirs: "${theirs}+${project.version}";
      runJob = import ./run-job.nix {
        inherit (base) fetchWheel;
        python = [ base.python ];
      };
      condaPackages = call ./conda.nix;
      fetchConda = call ./fetch-conda.nix;
      pythonEnvironment = call ./python-environment.nix;
      ownSource = call ./own-source.nix;
      # What our Python-based backends share, in the shape of a wheel.
      backendLibrary =
        scope.runJob "library" {
          pname = "triton-backend-library";
          arguments = {
            name = "triton_backend";
            source = cleanSource ../python/triton_backend;
          };
        }
        // {
          file = "triton_backend";
          requires = [ ];
        };
      pinnedWheels = scope.loadWheels ./pins/wheels.json;
      # What reading a repository imports. Of tritonclient it uses only the schema.
      checkWheels = with scope.pinnedWheels; [
        onnx
        (tritonclient.override { requires = [ protobuf ]; })
      ];
    };
in
packages
// lib
// {
  inherit lib packages;
  # For the NixOS module's own script.
  inherit (base) python;
  checks = call ./checks.nix;
}
