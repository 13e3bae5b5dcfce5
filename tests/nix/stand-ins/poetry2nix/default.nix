# Stands in for poetry2nix. It takes the same arguments, and reads the files that it would.
{ pkgs }:
{
  mkPoetryApplication =
    {
      checkGroups,
      extras,
      meta,
      preferWheels,
      projectDir,
      python,
      TRITON_RUNTIME_WITHOUT_SERVER,
    }:
    assert python == pkgs.python312 && TRITON_RUNTIME_WITHOUT_SERVER != "";
    let
      read = name: builtins.fromTOML (builtins.readFile (projectDir + "/${name}"));
    in
    pkgs.runCommand (read "pyproject.toml").tool.poetry.name { } ""
    // {
      inherit
        checkGroups
        extras
        meta
        preferWheels
        ;
      locked = map (package: package.name) (read "poetry.lock").package;
    };
}
