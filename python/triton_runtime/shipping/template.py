"""Writing a new project, with a repository in models/ and pinned Hub models in pkgs/."""

import json
import os
import urllib.parse
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically
from triton_runtime.host.installation import Installation
from triton_runtime.host.pytriton import BUNDLED

TEMPLATE = BUNDLED / "template"
OWN_FLAKE = "share/triton-runtime/flake"
# What the template has where a project names us, with flakes and without.
UNKNOWN_FLAKE, UNKNOWN_PATH = '"flake:triton-runtime"', "<triton-runtime>"


def _nix_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("${", "\\${")


def own_flake(installation: Installation) -> str | None:
    """Return the source that this install was built from, if it holds that."""
    found = (home / OWN_FLAKE for home in installation.homes if (home / OWN_FLAKE).is_dir())
    return next((str(path.resolve()) for path in found), None)


def create(directory: Path, flake: str | None) -> None:
    """Write a project that gets us from `flake`, which is a directory or any flake's address."""
    files = {
        directory / file.relative_to(TEMPLATE): file.read_bytes()
        for file in sorted(TEMPLATE.rglob("*"))
        if file.is_file() and "__pycache__" not in file.parts
    }
    if taken := next((path for path in files if path.is_symlink() or path.exists()), None):
        raise Error(f"{taken} exists, and nothing is overwritten. Choose another directory.")
    addresses = {UNKNOWN_FLAKE: _nix_string(flake)} if flake else {}
    if flake and (source := Path(flake).absolute()).is_dir():
        scheme = "git+file://" if (source / ".git").exists() else "path:"
        addresses[UNKNOWN_FLAKE] = _nix_string(scheme + urllib.parse.quote(bytes(source)))
        addresses[UNKNOWN_PATH] = _nix_string(str(source))
    for path, content in files.items():
        for unknown, known in addresses.items() if path.suffix == ".nix" else ():
            content = content.replace(unknown.encode(), os.fsencode(known))
        write_atomically(path, content, 0o644)
