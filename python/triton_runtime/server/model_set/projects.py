"""The models of a project, as `nix build` would make them."""

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import directories_in
from triton_runtime.base.tasks import EMBEDDING
from triton_runtime.base.text import encode_text, read_text
from triton_runtime.models.store.origin import Origin
from triton_runtime.models.store.records import Choices
from triton_runtime.models.store.shelf import Directory, File, Link, Tree, mirror
from triton_runtime.repository.backends.transformers import GRAPH, GUESSED
from triton_runtime.repository.project import (
    MODELS,
    PACKAGE_PREFIX,
    PACKAGES,
    PIN_FORMAT,
    is_project,
)
from triton_runtime.repository.sentence_settings import MODULES
from triton_runtime.server.model_set.entries import Entry
from triton_runtime.server.model_set.snapshot import READ_BYTES, files_under
from triton_runtime.server.model_set.sources import Pin, Source

log = logging.getLogger(__name__)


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
    """Yield a pin's source, unless `pin model` did not write it and only Nix can lay it out."""
    fields = PIN_FORMAT.read(file)
    try:
        if "source" in fields:
            origin = replace(Origin.parse(fields["source"]), revision=fields["revision"])
            name = file.parent.name.removeprefix(PACKAGE_PREFIX)
            pooling = _pooling_of(file.parent, name, fields["files"])
            pin = Pin(file.parent / MODELS, frozenset(fields["files"]), pooling)
            yield Source(origin, name, Choices(**fields.get("choices", {})), pin)
    except (AttributeError, KeyError, TypeError):
        raise Error(f"{file} is damaged. Run triton-runtime pin model again.") from None


def expanded(source: Source) -> list[Source]:
    """Return a project's own repository and its pins. Any other source stays as it is."""
    if not (source.path and is_project(source.path)):
        return [source]
    own = [
        Source(Origin.parse(str(home))) for home in [source.path / MODELS] if directories_in(home)
    ]
    pins = sorted(source.path.glob(f"{PACKAGES}/*/pin.json"))
    if not (found := [*own, *(one for file in pins for one in _pinned(file))]):
        raise Error(f"{source.path} has no models. Add one to {MODELS}/, or run pin model.")
    return found


def _is_same(own: Path, stored: Path) -> bool:
    is_comparable = stored.is_file() and stored.stat().st_size == own.stat().st_size
    return is_comparable and own.read_bytes() == stored.read_bytes()


def _with_own_files(name: str, entry: Entry, pin: Pin) -> Entry:
    stored, directory = Path(entry.place), pin.models / name
    own = {
        str(path.relative_to(directory)): path for path in files_under(directory) if path.is_file()
    }
    own = {inner: path for inner, path in own.items() if path.name != ".gitkeep"}
    edited = {inner: path for inner, path in own.items() if not _is_same(path, stored / inner)}
    # A preparation writes only inside a version, so a file at the top is the recipe's or the Hub's.
    written = (path.name for path in stored.iterdir() if path.is_file())
    removed = {
        inner for inner in written if inner not in own and f"{name}/{inner}" not in pin.fetched
    }
    if not (edited or removed):
        return entry
    depth = max((len(Path(inner).parts) for inner in edited), default=0)
    tree: Tree = {
        inner: item for inner, item in mirror(stored, max(depth, 2)).items() if inner not in removed
    }
    for inner, path in edited.items():
        tree |= {str(parent): Directory() for parent in Path(inner).parents[:-1]}
        if inner == "config.pbtxt":
            tree[inner] = File(encode_text(read_text(path)))
        elif path.stat().st_size <= READ_BYTES:
            tree[inner] = File(path.read_bytes())
        else:
            tree[inner] = Link(path.resolve())
    return replace(entry, content=tree, place=str(directory))


def with_own_files(entries: Mapping[str, Entry], pin: Pin) -> dict[str, Entry]:
    """Return a pin's models with the project's own files in place of the recipe's."""
    return {
        name: _with_own_files(name, entry, pin) if (pin.models / name).is_dir() else entry
        for name, entry in entries.items()
    }
