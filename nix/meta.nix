# Values for `meta`, in the shape and under the names of nixpkgs' `lib.licenses` and
# `lib.sourceTypes`, which the offline base cannot reach.
let
  free = spdxId: fullName: {
    inherit fullName spdxId;
    free = true;
    redistributable = true;
  };
  unfree = fullName: redistributable: {
    inherit fullName redistributable;
    free = false;
  };
in
{
  sourceTypes = builtins.mapAttrs (shortName: isSource: { inherit isSource shortName; }) {
    fromSource = true;
    binaryNativeCode = false;
  };

  licenses =
    builtins.mapAttrs
      (
        shortName: license:
        license
        // {
          inherit shortName;
          deprecated = false;
          licenseType = "simple";
        }
      )
      {
        asl20 = free "Apache-2.0" "Apache License 2.0";
        bsd3 = free "BSD-3-Clause" ''BSD 3-clause "New" or "Revised" License'';
        gpl3Plus = free "GPL-3.0-or-later" "GNU General Public License v3.0 or later";
        issl = unfree "Intel Simplified Software License" true;
        mit = free "MIT" "MIT License";
        nvidiaContainer = unfree "NVIDIA Deep Learning Container License" false;
        nvidiaCudaRedist = unfree "CUDA Toolkit End User License Agreement" true;
        nvidiaCudnn = unfree "NVIDIA cuDNN Software License Agreement" false;
        nvidiaTensorrt = unfree "NVIDIA TensorRT Software License Agreement" false;
      };
}
