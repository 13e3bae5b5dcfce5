# The base taken from nixpkgs. offline.nix describes the attributes.
pkgs:
let
  inherit (import ../lib.nix) parseWheelName system;
  libraryOf = package: "${pkgs.lib.getLib package}/lib";

  python = "${pkgs.python312}/bin/python3.12";
  certificates = "${pkgs.cacert}/etc/ssl/certs/ca-bundle.crt";
  fetchWheel =
    { file, sha256 }:
    let
      tags = parseWheelName file;
    in
    pkgs.fetchPypi (
      tags
      // {
        inherit sha256;
        format = "wheel";
        dist = tags.python;
      }
    );
  runJob = import ../run-job.nix {
    inherit fetchWheel;
    python = [ python ];
  };

  base = {
    inherit fetchWheel python;
    bash = "${pkgs.bash}/bin/bash";
    locale = "${libraryOf pkgs.glibc}/locale/C.utf8";
    toolchain = {
      patchelf = [ "${pkgs.patchelf}/bin/patchelf" ];
      loader = pkgs.stdenv.cc.bintools.dynamicLinker;
      libraries = map libraryOf [
        pkgs.glibc
        pkgs.stdenv.cc.cc
        pkgs.zlib
        pkgs.python312
      ];
    };
    # In place of fetchCondaPackage, for which nixpkgs has no fetcher.
    inherit certificates;

    # With the code of scripts/build, so that both bases take any path, a mirror and a token.
    fetchHubFile =
      {
        name,
        repo,
        revision,
        path,
        sha256,
      }:
      runJob "download" {
        pname = name;
        arguments = {
          inherit certificates;
          pin = { inherit path repo revision; };
        };
        attributes = {
          outputHash = sha256;
          outputHashAlgo = "sha256";
          impureEnvVars = pkgs.lib.fetchers.proxyImpureEnvVars ++ [
            "HF_ENDPOINT"
            "HF_TOKEN"
          ];
          preferLocalBuild = true;
        };
      };
  };
in
if !pkgs ? stdenv then
  throw "triton-runtime: pkgs must be a package set, as from import <nixpkgs> { }."
else if pkgs.stdenv.hostPlatform.system != system then
  throw "triton-runtime is only for ${system}, since NVIDIA's binaries in it are, and pkgs is for ${pkgs.stdenv.hostPlatform.system}."
else
  base
