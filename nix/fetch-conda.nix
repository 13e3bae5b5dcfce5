{
  base,
  pinnedWheels,
  runJob,
  wheelPath,
}:
let
  download =
    pin:
    runJob "conda_download" {
      pname = pin.file;
      pythonPath = wheelPath [ pinnedWheels.py-rattler ];
      arguments = {
        inherit (pin) file subdir;
        inherit (base) certificates;
      };
      attributes = {
        outputHash = pin.sha256;
        outputHashAlgo = "sha256";
        impureEnvVars = [
          "CONDA_CHANNEL_ALIAS"
          "https_proxy"
          "no_proxy"
        ];
      };
    };
in
/**
  The archive of a package of conda-forge, from its pin.

  # Example

  ```nix
  fetchConda { file = "zstd-1.5.7-h1_2.conda"; subdir = "linux-64"; sha256 = "..."; }
  ```
*/
base.fetchCondaPackage or download
