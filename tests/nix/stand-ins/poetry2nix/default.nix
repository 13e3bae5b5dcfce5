# Stands in for poetry2nix. It takes the same arguments, and reads the files that it would.
{ pkgs }:
{
  mkPoetryApplication =
    { checkGroups, extras, preferWheels, projectDir, python, TRITON_RUNTIME_WITHOUT_SERVER }:
    assert python == pkgs.python312 && TRITON_RUNTIME_WITHOUT_SERVER != "";
    let
      read = name: builtins.fromTOML (builtins.readFile (projectDir + "/${name}"));
    in
    {
      inherit checkGroups extras preferWheels;
      inherit ((read "pyproject.toml").tool.poetry) name;
      locked = map (package: package.name) (read "poetry.lock").package;
    };
}
