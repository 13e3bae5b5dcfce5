# Pure helpers. The offline base has no nixpkgs, and so no `lib`.
rec {
  system = "x86_64-linux";

  # int -> path -> attributes. Reads a pin file, whose kind has this version of its format.
  readPins =
    version: file:
    let
      text = builtins.readFile file;
      pins = builtins.addErrorContext "while reading ${toString file}" (builtins.fromJSON text);
    in
    if pins.format or null == version then
      pins
    else
      throw "${toString file} is not a pin file of format ${toString version}.";

  # (a -> string) -> (a -> [a]) -> [a] -> [a]. The items and all that they lead to, once each.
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

  toList = value: if builtins.isList value then value else [ value ];

  unique = builtins.foldl' (seen: item: if builtins.elem item seen then seen else seen ++ [ item ]) [ ];

  # "my file.onnx" -> "my-file.onnx", which the store accepts as a name.
  storeName =
    name:
    let
      parts = builtins.split "^[.]|[^A-Za-z0-9+._=-]+" name;
    in
    builtins.concatStringsSep "-" (builtins.filter builtins.isString parts);

  # "six-1.17.0-py3-none-any.whl" -> { pname, version, python, abi, platform }
  # A build tag stays in the version, which is how fetchPypi can express one.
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

  # A conda package's pin -> the package as an SBOM lists it.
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

  # A directory as its own store path, so that edits elsewhere don't change it.
  cleanSource =
    source:
    let
      litter = "__pycache__|__MACOSX|[.](git|DS_Store|ipynb_checkpoints)";
    in
    if builtins.isPath source then
      builtins.path {
        name = "source";
        path = source;
        filter = path: _type: builtins.match litter (baseNameOf path) == null;
      }
    else
      source;

  # string -> string -> string. Triton passes these names to bash.
  checkName =
    kind: name:
    if builtins.match "[A-Za-z0-9_-][A-Za-z0-9._-]*" name != null then
      name
    else
      throw "'${name}' is no ${kind} name. Use A-Z a-z 0-9 . _ and -, with no leading dot.";

  # Calls `f`, and lets the result be called again with some arguments changed.
  makeOverridable =
    f: arguments: f arguments // { override = changes: makeOverridable f (arguments // changes); };
}
