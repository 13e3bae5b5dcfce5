{ python, fetchWheel }:
/**
  A derivation that calls the `build` of a module in python/triton_build.

  # Arguments

  - `job`: the module's name
  - `arguments`: the keyword arguments of its `build`
  - `tools`: the names of the pure-Python wheels that it imports, straight from their archives
  - `pythonPath`: anything else that it imports
  - `attributes`: more for `derivation`, such as the hash of a download
  - `pname`, `version`, `meta`: those of the result

  # Example

  ```nix
  runJob "links" { pname = "tools"; arguments.links."bin/sh" = base.bash; }
  ```
*/
job:
{
  pname,
  version ? null,
  arguments,
  tools ? [ ],
  pythonPath ? [ ],
  attributes ? { },
  meta ? { },
}:
let
  inherit (builtins)
    concatMap
    filter
    isList
    isString
    split
    ;
  inherit (import ./lib.nix)
    closure
    readPins
    storeName
    system
    toList
    ;
  root = ../python;

  # "a.b" -> [ "a/b.py" ] or [ "a/b/__init__.py" ], and [ ] for a name that is no module.
  filesOf =
    module:
    let
      stem = builtins.replaceStrings [ "." ] [ "/" ] module;
    in
    filter (file: builtins.pathExists (root + "/${file}")) [
      "${stem}.py"
      "${stem}/__init__.py"
    ];

  # The files that `from triton_... import ...` reaches in this one.
  importsOf =
    file:
    let
      source = builtins.readFile (root + "/${file}");
      statements = filter isList (split "from (triton_[a-z_.]+) import ([(][^)]*|[^\n]*)" source);
      modulesOf =
        statement:
        let
          module = builtins.head statement;
          names = filter isString (split "[^A-Za-z0-9_]+" (builtins.elemAt statement 1));
        in
        [ module ] ++ map (name: "${module}.${name}") (filter (name: name != "") names);
    in
    concatMap filesOf (concatMap modulesOf statements);

  # Only the modules that this job uses, so that editing another doesn't rebuild it.
  files = closure (file: file) importsOf (
    [ "triton_build/__main__.py" ] ++ filesOf "triton_build.${job}"
  );
  withParents = closure (path: path) (path: [ (dirOf path) ]) files;
  code = builtins.path {
    name = "triton-build-${job}";
    path = root;
    filter = path: _type: builtins.any (kept: path == "${toString root}/${kept}") withParents;
  };

  pinned = (readPins 1 ./pins/wheels.json).wheels;
  toolWheel = name: "${fetchWheel { inherit (pinned.${name}) file sha256; }}";
in
derivation (
  attributes
  // {
    inherit system;
    name = storeName (if version == null then pname else "${pname}-${version}");
    builder = builtins.head python;
    args = builtins.tail python ++ [
      "-BPs"
      "-m"
      "triton_build"
      job
    ];
    arguments = builtins.toJSON arguments;
    passAsFile = [ "arguments" ];
    PYTHONPATH = builtins.concatStringsSep ":" (
      [ code ] ++ map toolWheel tools ++ map toString pythonPath
    );
    PYTHONHASHSEED = "0";
  }
)
// {
  inherit pname;
  # Flox expects what nixpkgs' own packages have.
  outputs = [ "out" ];
  meta = {
    outputsToInstall = [ "out" ];
    platforms = [ system ];
    unfree = builtins.any (license: !(license.free or true)) (toList (meta.license or [ ]));
  }
  // meta;
}
// (if version == null then { } else { inherit version; })
