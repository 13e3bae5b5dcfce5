# Stands in for nixpkgs, which the tests cannot reach. It has only the attributes that we use, with
# the arguments that nixpkgs' source gives them, and only the libraries that those packages have.
# The test writes files.json, which names real store paths, so that a package can also be built.
{
  outputs = _: {
    legacyPackages.x86_64-linux =
      let
        files = builtins.mapAttrs (_: builtins.storePath) (
          builtins.fromJSON (builtins.readFile ./files.json)
        );
        fromRuntime = lib: {
          inherit lib;
          outPath = files.runtime;
        };
        unbuildable =
          name: more:
          derivation (
            {
              inherit name;
              builder = "a stand-in";
              system = "x86_64-linux";
            }
            // more
          );
        tools = [
          "bats"
          "bubblewrap"
          "nixfmt"
          "nixfmt-tree"
          "ruff"
          "shellcheck"
          "statix"
        ];
      in
      builtins.listToAttrs (
        map (name: {
          inherit name;
          value = unbuildable name { };
        }) tools
      )
      // {
        lib = {
          getLib = package: package.lib;
          getAttrs =
            names: set:
            builtins.listToAttrs (
              map (name: {
                inherit name;
                value = set.${name};
              }) names
            );
          fetchers.proxyImpureEnvVars = [
            "http_proxy"
            "https_proxy"
            "no_proxy"
          ];
        };
        bash.outPath = files.runtime;
        cacert.outPath = files.cacert;
        glibc = fromRuntime files.glibc;
        patchelf.outPath = files.patchelf;
        python312 = fromRuntime files.python;
        zlib = fromRuntime files.zlib;
        stdenv = {
          hostPlatform.system = "x86_64-linux";
          cc.cc = fromRuntime files.gcc;
          cc.bintools.dynamicLinker = "${files.runtime}/lib/ld-linux-x86-64.so.2";
        };

        # With the store path of the same file on the offline base, so scripts/build can fetch it.
        fetchPypi =
          {
            abi,
            dist,
            format,
            platform,
            pname,
            python,
            sha256,
            version,
          }:
          assert format == "wheel" && dist == python;
          unbuildable "${pname}-${version}-${python}-${abi}-${platform}.whl" {
            outputHash = sha256;
            outputHashAlgo = "sha256";
          };

        mkShell = { packages }: unbuildable "shell" { packages = map toString packages; };
        runCommand =
          name: _: script:
          unbuildable name { inherit script; };
      };
  };
}
