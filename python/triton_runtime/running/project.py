"""Writing and serving a project: a repository in models/, and pinned Hub models in pkgs/."""

import json
import logging
import os
import urllib.parse
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import directories_in, write_atomically
from triton_runtime.base.tasks import EMBEDDING
from triton_runtime.base.text import read_text
from triton_runtime.host.installation import Installation
from triton_runtime.host.pytriton import BUNDLED
from triton_runtime.models.store.origin import Origin
from triton_runtime.models.store.records import Choices
from triton_runtime.repository.backends.transformers import GRAPH, GUESSED
from triton_runtime.repository.project import MODELS, PACKAGES, is_project
from triton_runtime.repository.sentence_settings import MODULES
from triton_runtime.running.sources import Source
from triton_runtime.shipping.pin.model import FORMAT, PREFIX

log = logging.getLogger(__name__)

TEMPLATE = BUNDLED / "template"
OWN_FLAKE = "share/triton-runtime/flake"
# What the template has where a project names us, with flakes and without.
UNKNOWN_FLAKE, UNKNOWN_PATH = '"flake:triton-runtime"', "<triton-runtime>"


def _pooling_of(package: Path, name: str, pinned: Collection[str]) -> str | None:
    """Return "mean" for a pinned graph that lists no modules, as its Nix package pools it so."""
    model = package / MODELS / name
    has_modules = f"{name}/1/{MODULES}" in pinned or (model / "1" / MODULES).exists()
    if has_modules or f"{name}/1/{GRAPH}" not in pinned or not (model / "config.pbtxt").exists():
        return None
    if f'string_value: "{EMBEDDING}"' not in read_text(model / "config.pbtxt"):
        return None
    log.warning(
        "%s: %s Pin it again to correct that, and then embed your texts again.", name, GUESSED
    )
    return "mean"


def _pinned(file: Path) -> Iterator[Source]:
    """Nothing for a pin that `pin model` did not write, whose package only Nix can lay out."""
    pin = FORMAT.read(file)
    try:
        if "source" in pin:
            origin = replace(Origin.parse(pin["source"]), revision=pin["revision"])
            name = file.parent.name.removeprefix(PREFIX)
            choices = Choices(**pin.get("choices", {}))
            yield Source(origin, name, choices, _pooling_of(file.parent, name, pin["files"]))
    except (AttributeError, KeyError, TypeError):
        raise Error(f"{file} is damaged. Run triton-runtime pin model again.") from None


def expanded(source: Source) -> list[Source]:
    """Any other source stays as it is."""
    if not (source.path and is_project(source.path)):
        return [source]
    own = [
        Source(Origin.parse(str(home))) for home in [source.path / MODELS] if directories_in(home)
    ]
    pins = sorted(source.path.glob(f"{PACKAGES}/*/pin.json"))
    if not (found := [*own, *(one for file in pins for one in _pinned(file))]):
        raise Error(f"{source.path} has no models. Add one to {MODELS}/, or run pin model.")
    return found


def _nix_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("${", "\\${")


def own_flake(installation: Installation) -> str | None:
    """The source that this install was built from, if it holds that."""
    found = (home / OWN_FLAKE for home in installation.homes if (home / OWN_FLAKE).is_dir())
    return next((str(path.resolve()) for path in found), None)


def create(directory: Path, flake: str | None) -> None:
    """`flake` is where the project is to get us from: a directory, or any flake's address."""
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
