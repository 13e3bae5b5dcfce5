"""Where a deployment's file is, and where a director keeps its state."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.host.installation import Installation
from triton_runtime.host.owners import NIX_STORE

FILE_NAME, DEFAULTS_FILE, STATE = "director.toml", "config/triton-defaults.env", "state"
BUNDLED = f"share/triton-runtime/deployment/{FILE_NAME}"
"""Where a release has the file that it was made from."""


def file_at(path: Path) -> Path:
    """Return the absolute path of a file, given that or its directory."""
    return (path / FILE_NAME if path.is_dir() else path).absolute()


def names_file(text: str) -> bool:
    """Return whether an argument is a deployment file, or the directory of one."""
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    if "://" in text:
        return False
    # Unlike Path's own methods, these return False for a name that is too long.
    if os.path.isdir(path):  # noqa: PTH112
        return os.path.isfile(path / FILE_NAME)  # noqa: PTH113
    return path.suffix.lower() == ".toml"


def file_among(texts: Sequence[str]) -> Path | None:
    """Return the deployment file that these arguments name, if they name one."""
    found = next(filter(names_file, texts), None)
    if found is None:
        return None
    if len(texts) > 1:
        raise Error(f"{found} describes the whole deployment. Move the other sources into it.")
    return file_at(Path(found).expanduser())


def installed_file(installation: Installation) -> Path | None:
    """Return the file that came with the install, by a path that follows its updates."""
    return next(filter(Path.is_file, (home / BUNDLED for home in installation.homes)), None)


def lasting_state(file: Path, installation: Installation) -> Path:
    """Return a director's state directory, which is beside its file if that can be written."""
    is_packaged = file.resolve().is_relative_to(NIX_STORE)
    # A unit of `director units` can write the state directory, and not the one around it.
    beside = file.parent / STATE
    if not is_packaged and any(os.access(path, os.W_OK) for path in (beside, file.parent)):
        return beside
    # A store path changes with every edit, and the state must outlast those.
    identity = Path(file.name.partition("-")[2]) if file.is_relative_to(NIX_STORE) else file
    key = hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]
    return installation.data / "deployments" / key / STATE
