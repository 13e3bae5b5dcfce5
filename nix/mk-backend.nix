{
  base,
  runJob,
  provenanceOf,
  stubPath,
  wheelPath,
}:
let
  inherit (import ./lib.nix) checkName cleanSource;
  is = import ./arguments.nix;

  kinds = {
    name = is.required is.string;
    variant = is.orNull is.string;
    pname = is.orNull is.string;
    version = is.string;
    src = is.required is.path;
    inherit (is) wheels;
    childWheels = is.wheels;
    libraries = is.packages;
    optionalLibraries = is.strings;
    meta = is.set;
  };
in
/**
  A package with `backends/NAME`.

  # Arguments

  - `name`: what a config calls it
  - `src`: a directory with `model.py`, or with a compiled `libtriton_NAME.so`
  - `wheels`: what `model.py` imports
  - `childWheels`: the same for a child process, which finds them in `child-python-path.txt`
  - `variant`: lets it be installed beside another backend of this name, and take that one's place
  - `libraries`: packages with the libraries that a compiled backend links against
  - `optionalLibraries`: glob patterns for libraries that may be missing
  - `pname`: the package's name, if it is not `triton-NAME-backend`
  - `version`, `meta`: those of the result

  # Example

  ```nix
  mkBackend { name = "scale"; src = ./scale; wheels = wheelsFrom ./wheels.json; }
  ```
*/
{
  name ? null,
  variant ? null,
  pname ? null,
  version ? "0",
  src ? null,
  wheels ? [ ],
  childWheels ? [ ],
  libraries ? [ ],
  optionalLibraries ? [ ],
  meta ? { },
  ...
}@given:
let
  suffix = mark: if variant == null then "" else mark + checkName "variant" variant;
in
is.check "mkBackend" kinds given (
  runJob "backend" {
    inherit version;
    meta = {
      sourceProvenance = provenanceOf (wheels ++ childWheels);
    }
    // meta;
    pname = if pname == null then "triton-${name}-backend${suffix "-"}" else pname;
    tools = [ "pyelftools" ];
    arguments = {
      inherit name;
      directory = checkName "backend" name + suffix "+";
      inherit (base) toolchain;
      source = cleanSource src;
      wheels = stubPath wheels;
      child_wheels = wheelPath childWheels;
      providers = libraries;
      optional = optionalLibraries;
    };
  }
)
