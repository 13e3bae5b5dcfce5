"""Nix's formats and its store, which a host may have without having Nix."""
