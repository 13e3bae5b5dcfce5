# Some of the files and directories at the top of our source, as a store path with this name.
name: kept:
builtins.path {
  inherit name;
  path = ../.;
  filter =
    path: _type:
    if dirOf path == toString ../. then
      builtins.elem (baseNameOf path) kept
    else
      !(import ./lib.nix).isLitter path;
}
