# Checks on what users pass to our functions, so that a mistake gives a message and not a trace.
let
  inherit (builtins)
    all
    attrNames
    concatStringsSep
    filter
    head
    isAttrs
    isList
    isString
    ;

  kind = description: check: { inherit check description; };
  listOf = description: item: kind description (value: isList value && all item.check value);
  isPathLike =
    value:
    builtins.isPath value || value ? outPath || (isString value && builtins.match "/.*" value != null);
in
rec {
  boolean = kind "true or false" builtins.isBool;
  string = kind "a string" isString;
  strings = listOf "a list of strings" string;
  set = kind "an attribute set" isAttrs;
  path = kind "a path, such as ./name with no quotes" isPathLike;
  packages = listOf "a list of packages" path;
  files = kind "a set of paths, such as fetchHub gives" (
    value: isAttrs value && all isPathLike (builtins.attrValues value)
  );
  wheels = listOf "a list of wheels, such as wheelsFrom gives" (
    kind "a wheel" (value: value ? file && value ? requires)
  );
  orNull = other: kind other.description (value: value == null || other.check value);
  required = other: other // { isRequired = true; };

  /**
    Gives `result` if the arguments of a call are as the function declares them.

    # Arguments

    - `function`: its name, for messages
    - `kinds`: the kind of each argument that it takes, from this file
    - `given`: the arguments of the call
    - `result`: what the call gives

    # Example

    ```nix
    check "greet" { name = required string; } { name = 1; } "hello"
    => error: greet: name must be a string, and is of the type int.
    ```
  */
  check =
    function: kinds: given: result:
    let
      names = attrNames kinds;
      unknown = filter (name: !kinds ? ${name}) (attrNames given);
      missing = filter (name: kinds.${name}.isRequired or false && !given ? ${name}) names;
      wrong = filter (name: given ? ${name} && !kinds.${name}.check given.${name}) names;
      refuse = cause: throw "${function}: ${cause}";
    in
    if unknown != [ ] then
      refuse "there is no argument ${head unknown}. It takes ${concatStringsSep ", " names}."
    else if missing != [ ] then
      refuse "${head missing} is missing. Give it ${kinds.${head missing}.description}."
    else if wrong != [ ] then
      refuse "${head wrong} must be ${kinds.${head wrong}.description}, and is of the type ${
        builtins.typeOf given.${head wrong}
      }."
    else
      result;

  /**
    Gives a path back if something is there. A flake has only the files that git tracks, which is
    the usual reason why nothing is.

    # Example

    ```nix
    existing ./absent
    => error: /home/me/absent does not exist. A flake sees only the files that git tracks.
    ```
  */
  existing =
    value:
    if !isPathLike value then
      throw "expected ${path.description}, and got a value of the type ${builtins.typeOf value}."
    else if builtins.isPath value && !builtins.pathExists value then
      throw "${toString value} does not exist. A flake sees only the files that git tracks."
    else
      value;
}
