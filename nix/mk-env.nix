{ runJob }:
let
  inherit (builtins) any concatMap;
  inherit (import ./lib.nix) toList unique;
  is = import ./arguments.nix;

  kinds = {
    name = is.string;
    version = is.string;
    paths = is.required is.packages;
    meta = is.set;
  };

  /**
    Merges packages into one tree, by the rules of Flox and in the shape of `$FLOX_ENV`.

    # Arguments

    - `paths`: the packages. Two that have different files at one path are an error
    - `name`, `version`, `meta`: those of the result

    # Example

    ```nix
    mkEnv { paths = [ triton-server triton-python-backend (mkModel { name = "m"; src = ./m; }) ]; }
    ```
  */
  mkEnv =
    {
      name ? "triton-env",
      version ? "0",
      paths ? [ ],
      meta ? { },
      ...
    }@given:
    let
      gathered = field: unique (concatMap (package: toList (package.meta.${field} or [ ])) paths);
      programs = gathered "mainProgram";
      sharedWheels = concatMap (package: package.sharedWheels or [ ]) paths;
      beside =
        wheels:
        map (package: if package ? besideWheels then package.besideWheels wheels else package) paths;
    in
    is.check "mkEnv" kinds given (
      runJob "merge" {
        inherit version;
        pname = name;
        meta = {
          license = gathered "license";
          sourceProvenance = gathered "sourceProvenance";
        }
        // (if programs == [ ] then { } else { mainProgram = builtins.head programs; })
        // meta;
        # A model's check must know of the wheels that the Python backend gives to every model.
        arguments.packages = if sharedWheels == [ ] then paths else beside sharedWheels;
      }
      // {
        inherit sharedWheels;
        besideWheels = wheels: mkEnv (given // { paths = beside wheels; });
        hasPythonBackend = any (package: package.hasPythonBackend or false) paths;
        fromImage = any (package: package.fromImage or false) paths;
      }
    );
in
mkEnv
