# The base taken from nixpkgs. offline.nix describes the attributes.
pkgs:
let
  libraryOf = package: "${pkgs.lib.getLib package}/lib";
in
{
  python = "${pkgs.python312}/bin/python3.12";
  bash = "${pkgs.bash}/bin/bash";
  locale = "${libraryOf pkgs.glibc}/locale/C.utf8";
  toolchain = {
    patchelf = [ "${pkgs.patchelf}/bin/patchelf" ];
    loader = pkgs.stdenv.cc.bintools.dynamicLinker;
    libraries = map libraryOf [ pkgs.glibc pkgs.stdenv.cc.cc pkgs.zlib pkgs.python312 ];
  };
  fetchWheel =
    { file, sha256 }:
    let
      tags = (import ../lib.nix).parseWheelName file;
    in
    pkgs.fetchPypi (tags // { inherit sha256; format = "wheel"; dist = tags.python; });
  # In place of fetchCondaPackage, for which nixpkgs has no fetcher.
  certificates = "${pkgs.cacert}/etc/ssl/certs/ca-bundle.crt";

  fetchHubFile =
    { name, repo, revision, path, sha256 }:
    pkgs.fetchurl {
      inherit name sha256;
      url = "https://huggingface.co/${repo}/resolve/${revision}/${path}";
    };
}
