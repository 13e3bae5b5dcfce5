"""Carrying a release elsewhere: pins for Nix, container images and bundles."""
