# Wheels as packages. Each is one store path, shared by whatever needs it.
{
  base,
  nvidia,
  runJob,
  sourceTypes,
}:
let
  inherit (import ./lib.nix)
    closure
    makeOverridable
    parseWheelName
    readPins
    ;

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
      providers = builtins.filter (wheel: wheel.isCompiled && wheel.file != file) (withRequired requires);
    in
    runJob "wheel" {
      inherit (tags) pname version;
      tools = [
        "installer"
        "pyelftools"
      ];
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
    // {
      inherit
        file
        isCompiled
        requires
        src
        ;
    };

  readWheels =
    file:
    let
      pins = readPins 1 file;
    in
    if pins ? wheels then
      pins
    else
      throw "${toString file} pins no wheels. Write it with scripts/pin-wheels.";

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
      inside =
        name:
        if entries.${name} == "directory" then
          filesUnder (directory + "/${name}")
        else
          [ (directory + "/${name}") ];
    in
    builtins.concatMap inside (builtins.attrNames entries);
in
rec {
  /**
    The wheels of a file that scripts/pin-wheels or scripts/lock wrote, by their names.

    # Example

    ```nix
    (loadWheels ./wheels.json).pillow
    => <wheel pillow>
    ```
  */
  loadWheels = file: wheelsOf (_pin: { }) (readWheels file);

  /**
    The same as a list, for the `wheels` of `mkModel` and `mkBackend`.

    # Example

    ```nix
    wheelsFrom ./wheels.json
    => [ <wheel pillow> ]
    ```
  */
  wheelsFrom = file: builtins.attrValues (loadWheels file);

  /**
    The wheels that the lock in a model's directory names. That may carry some of them too.

    # Example

    ```nix
    lockedWheels ./models/stem
    => [ <wheel snowballstemmer> ]
    ```
  */
  lockedWheels =
    model:
    let
      file = model + "/requirements.lock.json";
      lock = readPins 1 file;
      carried = pin: builtins.filter (path: baseNameOf path == pin.file) (filesUnder model);
      # As with pip, a library that is missing matters only to the module that needs it.
      more =
        pin:
        {
          optionalLibraries = [ "*" ];
        }
        // (if carried pin == [ ] then { } else { src = builtins.head (carried pin); });
    in
    if lock.python == "3.12" then
      builtins.attrValues (wheelsOf more lock)
    else
      throw "${toString file} is for Python ${lock.python}. Run triton-runtime pin requirements from Nix, or on 3.12.";

  /**
    Everything that must be on `sys.path` to import these wheels.

    # Example

    ```nix
    wheelPath [ jinja2 ]
    => [ <wheel jinja2> <wheel markupsafe> ]
    ```
  */
  wheelPath = withRequired;

  /**
    The `meta.sourceProvenance` of our own code with these wheels.

    # Example

    ```nix
    provenanceOf [ numpy ]
    => [ sourceTypes.fromSource sourceTypes.binaryNativeCode ]
    ```
  */
  provenanceOf =
    wheels:
    [ sourceTypes.fromSource ]
    ++ (
      if builtins.any (wheel: wheel.isCompiled or false) (withRequired wheels) then
        [ sourceTypes.binaryNativeCode ]
      else
        [ ]
    );

  /**
    Like `wheelPath`, for code in Triton's stub, which may not take every numpy.

    # Example

    ```nix
    stubPath [ jinja2 ]
    => [ <wheel jinja2> <wheel markupsafe> ]
    ```
  */
  stubPath =
    wheels:
    map (
      wheel:
      if
        nvidia.fromImage && wheel.pname == "numpy" && builtins.compareVersions wheel.version "2" >= 0
      then
        throw "the pinned server's stub cannot use numpy ${wheel.version}. Pin again with numpy<2."
      else
        wheel
    ) (withRequired wheels);
}
