# runJob JOB { pname, version, arguments, tools, pythonPath, meta }
#
# A derivation that runs python/triton_build/JOB.py with `arguments` as keyword arguments.
# `tools` names the pure-Python wheels that the job imports, straight from their archives, and
# `pythonPath` holds anything else that it imports.
{ python, fetchWheel }:
job:
{
  pname,
  version ? null,
  arguments,
  tools ? [ ],
  pythonPath ? [ ],
  meta ? { },
}:
let
  inherit (import ./lib.nix) closure readPins storeName system;
  directory = ../python/triton_build;

  importsOf =
    module:
    let
      source = builtins.readFile (directory + "/${module}.py");
      pieces = builtins.split "from triton_build[.]([a-z_]+) " source;
    in
    builtins.concatLists (builtins.filter builtins.isList pieces);

  # Only the modules that this job uses, so that editing another doesn't rebuild it.
  files = map (module: "${module}.py") (closure (module: module) importsOf [ job ]);
  code = builtins.path {
    name = "triton-build-${job}";
    path = dirOf directory;
    filter =
      path: type:
      if type == "directory" then
        baseNameOf path == "triton_build"
      else
        builtins.elem (baseNameOf path) files;
  };

  pinned = (readPins ./pins/wheels.json).wheels;
  toolWheel = name: "${fetchWheel { inherit (pinned.${name}) file sha256; }}";
in
derivation {
  inherit system;
  name = storeName (if version == null then pname else "${pname}-${version}");
  builder = builtins.head python;
  args = builtins.tail python ++ [ "-BPs" "-m" "triton_build.${job}" ];
  arguments = builtins.toJSON arguments;
  passAsFile = [ "arguments" ];
  PYTHONPATH = builtins.concatStringsSep ":" ([ code ] ++ map toolWheel tools ++ map toString pythonPath);
  PYTHONHASHSEED = "0";
}
// {
  inherit pname;
  # Flox expects what nixpkgs' own packages have.
  outputs = [ "out" ];
  meta = { outputsToInstall = [ "out" ]; platforms = [ system ]; } // meta;
}
// (if version == null then { } else { inherit version; })
