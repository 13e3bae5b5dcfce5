# Pure helpers. The offline base has no nixpkgs, and so no `lib`.
rec {
  system = "x86_64-linux";

  /**
    Reads a pin file, whose kind has this version of its format.

    # Example

    ```nix
    readPins 1 ./pins/wheels.json
    => { format = 1; wheels = { ... }; }
    ```
  */
  readPins =
    version: file:
    let
      text = builtins.readFile ((import ./arguments.nix).existing file);
      pins = builtins.addErrorContext "while reading ${toString file}" (builtins.fromJSON text);
    in
    if
      builtins.match "[[:space:]]*[{].*" (builtins.substring 0 100 text) != null
      && pins.format or null == version
    then
      pins
    else
      throw "${toString file} is not a pin file of format ${toString version}.";

  /**
    The items and all that they lead to, once each.

    # Arguments

    - `keyOf`: gives the string that tells an item from others
    - `next`: gives the items that one leads to
    - `items`: where to start

    # Example

    ```nix
    closure (path: path) (path: [ (dirOf path) ]) [ "a/b" ]
    => [ "a/b" "a" "." ]
    ```
  */
  closure =
    keyOf: next: items:
    let
      keyed = map (item: {
        key = keyOf item;
        inherit item;
      });
      found = builtins.genericClosure {
        startSet = keyed items;
        operator = { item, ... }: keyed (next item);
      };
    in
    map ({ item, ... }: item) found;

  /**
    A list as it is, and anything else as a list of one.

    # Example

    ```nix
    toList 1
    => [ 1 ]
    ```
  */
  toList = value: if builtins.isList value then value else [ value ];

  /**
    A list without its repeats.

    # Example

    ```nix
    unique [ 2 1 2 ]
    => [ 2 1 ]
    ```
  */
  unique = builtins.foldl' (
    seen: item: if builtins.elem item seen then seen else seen ++ [ item ]
  ) [ ];

  /**
    A file's name as the store accepts it.

    # Example

    ```nix
    storeName "my file.onnx"
    => "my-file.onnx"
    ```
  */
  storeName =
    name:
    let
      parts = builtins.split "^[.]|[^A-Za-z0-9+._=-]+" name;
    in
    builtins.concatStringsSep "-" (builtins.filter builtins.isString parts);

  /**
    The parts of a wheel's file name. A build tag stays in the version, which is how fetchPypi can
    express one.

    # Example

    ```nix
    parseWheelName "six-1.17.0-py3-none-any.whl"
    => { pname = "six"; version = "1.17.0"; python = "py3"; abi = "none"; platform = "any"; }
    ```
  */
  parseWheelName =
    file:
    let
      parts = builtins.match "([^-]+)-(.+)-([^-]+)-([^-]+)-([^-]+)[.]whl" file;
      part = builtins.elemAt (if parts == null then throw "${file} is no wheel." else parts);
    in
    {
      pname = part 0;
      version = part 1;
      python = part 2;
      abi = part 3;
      platform = part 4;
    };

  /**
    A conda package as an SBOM lists it, from its pin.

    # Example

    ```nix
    (condaComponent { file = "zstd-1.5.7-h1_2.conda"; subdir = "linux-64"; }).version
    => "1.5.7"
    ```
  */
  condaComponent =
    { file, subdir, ... }:
    let
      part = builtins.elemAt (builtins.match "(.+)-([^-]+)-([^-.]+)[.].*" file);
    in
    {
      name = part 0;
      version = part 1;
      purl = "pkg:conda/${part 0}@${part 1}?build=${part 2}&channel=conda-forge&subdir=${subdir}";
    };

  /**
    Whether a file is one that tools leave behind.

    # Example

    ```nix
    isLitter "/a/__pycache__"
    => true
    ```
  */
  isLitter =
    path:
    builtins.match "__pycache__|__MACOSX|[.](git|DS_Store|ipynb_checkpoints)" (baseNameOf path) != null;

  /**
    A directory as its own store path, without litter, so that edits elsewhere don't change it.
    Anything but a path stays as it is.

    # Example

    ```nix
    cleanSource ./model
    => "/nix/store/...-source"
    ```
  */
  cleanSource =
    source:
    if builtins.isPath source then
      builtins.path {
        name = "source";
        path = (import ./arguments.nix).existing source;
        filter = path: _type: !isLitter path;
      }
    else
      source;

  /**
    Gives a name back if it is safe for Triton, which passes it to bash.

    # Example

    ```nix
    checkName "model" "resnet-18"
    => "resnet-18"
    ```
  */
  checkName =
    kind: name:
    if builtins.match "[A-Za-z0-9_-][A-Za-z0-9._-]*" name != null then
      name
    else
      throw "'${name}' is no ${kind} name. Use A-Z a-z 0-9 . _ and -, with no leading dot.";

  /**
    Calls `f`, and lets the result be called again with some arguments changed.

    # Example

    ```nix
    ((makeOverridable (given: given) { a = 1; }).override { a = 2; }).a
    => 2
    ```
  */
  makeOverridable =
    f: arguments:
    f arguments
    // {
      override =
        changes:
        makeOverridable f (
          arguments // (if builtins.isFunction changes then changes arguments else changes)
        );
    };
}
