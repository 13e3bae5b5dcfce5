# Wheels as packages. Each is one store path, shared by whatever needs it.
{ base, runJob }:
let
  inherit (import ./lib.nix) closure makeOverridable parseWheelName readPins;

  withRequired = closure (wheel: wheel.file) (wheel: wheel.requires);

  mkWheel =
    {
      file,
      sha256,
      # The wheels that it imports or links against.
      requires,
      # Glob patterns for files to leave out.
      exclude ? [ ],
      # Glob patterns for libraries that may be missing.
      optionalLibraries ? [ ],
      # Glob patterns for files of the required wheels that it expects in its own directory.
      siblings ? [ ],
    }:
    let
      tags = parseWheelName file;
      isCompiled = tags.platform != "any";
      src = base.fetchWheel { inherit file sha256; };
      providers = builtins.filter (wheel: wheel.isCompiled && wheel.file != file) (
        withRequired requires
      );
    in
    runJob "wheel" {
      inherit (tags) pname version;
      tools = [ "installer" "pyelftools" ];
      arguments = {
        inherit exclude siblings;
        inherit (base) toolchain;
        wheel = src;
        name = file;
        # Pure wheels may require each other in a circle, which derivations cannot.
        providers = if isCompiled then providers else [ ];
        optional = optionalLibraries;
      };
    }
    // { inherit file isCompiled requires src; };
in
rec {
  # path -> { NAME = wheel; }, from a file that scripts/pin-wheels or scripts/lock wrote.
  loadWheels =
    file:
    let
      wheels = builtins.mapAttrs (
        _name: pin:
        makeOverridable mkWheel (pin // { requires = map (name: wheels.${name}) pin.requires; })
      ) (readPins 1 file).wheels;
    in
    wheels;

  # [wheel] -> [wheel]. Everything that must be on sys.path to import these.
  wheelPath = withRequired;

  # The same for code that runs in Triton's stub.
  stubPath =
    wheels:
    map (
      wheel:
      if wheel.pname == "numpy" && builtins.compareVersions wheel.version "2" >= 0 then
        throw "Triton's stub cannot use numpy ${wheel.version}. Pin again with scripts/pin-wheels."
      else
        wheel
    ) (withRequired wheels);
}
