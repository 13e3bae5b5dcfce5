"""Evaluating against checkouts of nixpkgs, poetry2nix and Flox, which scripts/test is given."""

import json
import os
import re
import urllib.parse
from functools import cache
from pathlib import Path

import pytest

from support import CHECKOUT, run
from support.machines import debian
from triton_dev import bootstrap
from triton_dev.nix import Store

LEAST_NIX = (2, 18)
NIXOS = '(us + "/tests/nix/stand-ins/nixos.nix")'
LIBRARIES = "usr/lib/x86_64-linux-gnu"


def checkout(project):
    if not (path := os.environ.get(f"{project.upper()}_CHECKOUT")):
        pytest.skip(f"scripts/test was not given --{project} DIR")
    return Path(path)


def host_nix_is_old():
    version = re.search(r"(\d+)\.(\d+)", run("nix", "--version").stdout)
    return tuple(map(int, version.groups())) < LEAST_NIX


@cache
def _recent_nix():
    """The host's, or else Debian 13's from the tree that --hosts boots, which needs root."""
    if not host_nix_is_old():
        return ["nix"]
    tree = debian()

    def unpack(directory):
        for package in tree.glob("var/cache/apt/archives/*.deb"):
            run("dpkg-deb", "--extract", package, directory)

    own = bootstrap.cached("recent-nix", tree, unpack)
    loader = tree / LIBRARIES / "ld-linux-x86-64.so.2"
    search = f"{own}/usr/lib:{own / LIBRARIES}:{tree / LIBRARIES}"
    return [loader, "--library-path", search, own / "usr/bin/nix"]


def recent_nix(*arguments, **options):
    _, *flags = Store().command("nix", *arguments).arguments
    return run(*_recent_nix(), *flags, **options)


@cache
def flake_of(project):
    """In the store and with its hash, so that Nix reads it only once."""
    found = json.loads(
        recent_nix("flake", "prefetch", "--json", f"path:{checkout(project)}").stdout
    )
    return f"path:{found['storePath']}?narHash={urllib.parse.quote(found['hash'], safe='')}"


def evaluate(expression, status=0):
    """With `nixpkgs` and `us` in scope, as paths. Gives its value, or else what Nix said."""
    scope = f'let nixpkgs = /. + "{checkout("nixpkgs")}"; us = /. + "{CHECKOUT}"; in'
    result = recent_nix(
        "eval", "--impure", "--json", "--expr", f"{scope} {expression}", status=status
    )
    return result.stderr if status else json.loads(result.stdout)


def nixos(options, wanted, base="offline", status=0, rest=""):
    """Return what `wanted` takes from a NixOS with `options` in services.triton, and `rest`."""
    overlays = {"offline": "[ (_: _: { triton-runtime = import us { }; }) ]", "nixpkgs": "[ ]"}
    module = f"""{{ pkgs, ... }}: {{
        imports = [ (us + "/nix/nixos") ];
        nixpkgs = {{ hostPlatform = "x86_64-linux"; config.allowUnfree = true; }};
        nixpkgs.overlays = {overlays[base]};
        services.triton = {{ enable = true; {options} }};
        {rest}
    }}"""
    system = f"{{ inherit nixpkgs; modules = [ ({module}) ]; }}"
    return evaluate(f"({wanted}) (import {NIXOS} {system}).config", status)


def unit_of(options, base="offline"):
    """Its text, and the derivation of the packages that it starts."""
    both = 'c: [ c.systemd.units."triton.service".text c.system.build.triton.drvPath ]'
    return nixos(options, both, base)
