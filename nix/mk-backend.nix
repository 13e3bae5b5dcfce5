# mkBackend: a package with backends/NAME.
{ base, runJob, stubPath, wheelPath }:
{
  name,
  # Lets it be installed beside another backend of this name, and be preferred to that one.
  variant ? null,
  # The package's name, if it is not triton-NAME-backend.
  pname ? null,
  version ? "0",
  # A directory with model.py, or with a compiled libtriton_NAME.so.
  src,
  # What model.py imports.
  wheels ? [ ],
  # For a child process, which may use numpy 2. They are listed in child-python-path.txt.
  childWheels ? [ ],
  # Packages that hold the libraries which a compiled backend links against.
  libraries ? [ ],
  # Glob patterns for libraries that may be missing.
  optionalLibraries ? [ ],
  meta ? { },
}:
let
  inherit (import ./lib.nix) checkName cleanSource;
  suffix = mark: if variant == null then "" else mark + checkName "variant" variant;
in
runJob "backend" {
  inherit meta version;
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
