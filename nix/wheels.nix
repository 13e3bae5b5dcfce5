# Wheels as packages. Each is one store path, shared by whatever needs it.
{ base, nvidia, runJob }:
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
      # The file itself, for one that no index has.
      src ? base.fetchWheel { inherit file sha256; },
    }:
    let
      tags = parseWheelName file;
      isCompiled = tags.platform != "any";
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

  wheelsOf =
    more: pins:
    let
      wheels = builtins.mapAttrs (
        _name: pin:
        makeOverridable mkWheel (more pin // pin // { requires = map (name: wheels.${name}) pin.requires; })
      ) pins.wheels;
    in
    wheels;

  filesUnder =
    directory:
    let
      entries = builtins.readDir directory;
      inside = name: if entries.${name} == "directory" then filesUnder (directory + "/${name}") else [ (directory + "/${name}") ];
    in
    builtins.concatMap inside (builtins.attrNames entries);
in
rec {
  # path -> { NAME = wheel; }, from a file that scripts/pin-wheels or scripts/lock wrote.
  loadWheels = file: wheelsOf (_pin: { }) (readPins 1 file);

  # path -> [wheel], from the lock in a model's directory, which may carry some of the wheels too.
  lockedWheels =
    model:
    let
      file = model + "/requirements.lock.json";
      lock = readPins 1 file;
      carried = pin: builtins.filter (path: baseNameOf path == pin.file) (filesUnder model);
      # As with pip, a library that is missing matters only to the module that needs it.
      more = pin: { optionalLibraries = [ "*" ]; } // (if carried pin == [ ] then { } else { src = builtins.head (carried pin); });
    in
    if lock.python == "3.12" then
      builtins.attrValues (wheelsOf more lock)
    else
      throw "${toString file} is for Python ${lock.python}. Run triton-runtime pin requirements from Nix, or on 3.12.";

  # [wheel] -> [wheel]. Everything that must be on sys.path to import these.
  wheelPath = withRequired;

  # The same for code that runs in Triton's stub.
  stubPath =
    wheels:
    map (
      wheel:
      if nvidia.fromImage && wheel.pname == "numpy" && builtins.compareVersions wheel.version "2" >= 0 then
        throw "the pinned server's stub cannot use numpy ${wheel.version}. Pin again with numpy<2."
      else
        wheel
    ) (withRequired wheels);
}
