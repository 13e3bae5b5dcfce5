/**
  Every package, and the functions that make them.

  # Arguments

  - `pkgs`: a nixpkgs to build on. Without one, the base is the offline one

  # Example

  ```nix
  (import ./. { pkgs = import <nixpkgs> { }; }).triton-env
  ```
*/
{
  pkgs ? null,
}:
import ./nix/scope.nix {
  base = if pkgs == null then import ./nix/bases/offline.nix else import ./nix/bases/nixpkgs.nix pkgs;
}
