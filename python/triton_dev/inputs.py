"""The pinned inputs of a build, and their way from a registry or a directory into the store.

Outside the store every input is one file, `DIRECTORY/<start of its hash>/<name>`, so any medium
can carry it. The seed, which is a tree, travels as a Nix archive.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_dev import CACHE, USER_CACHE, bootstrap, pins
from triton_dev.nix import Store
from triton_dev.script import say
from triton_runtime.base.errors import Error, Problems
from triton_runtime.base.files import replacing
from triton_runtime.shipping.images import layers
from triton_runtime.shipping.images.source import ImageSource, file_cache

IMAGE_FILES = file_cache(USER_CACHE)


@dataclass(frozen=True)
class Input:
    store_path: str
    name: str
    pin: pins.Pin

    @property
    def is_tree(self) -> bool:
        return bool(self.pin["kind"] == "seed")

    def file_in(self, directory: Path) -> Path:
        folder: str = self.pin["sha256"][:12]
        return directory / folder / (f"{self.name}.nar" if self.is_tree else self.name)


def of(store: Store, derivation: str) -> list[Input]:
    """Every input that nix/input.nix declared, anywhere below `derivation`."""
    variables = [found["env"] for found in store.derivations(derivation).values()]
    inputs = {
        env["out"]: Input(env["out"], env["name"], json.loads(env["tritonPin"]))
        for env in variables
        if "tritonPin" in env
    }
    return sorted(inputs.values(), key=lambda item: item.name)


def _gather_image_files(inputs: Sequence[Input]) -> None:
    """All of an image's together, since any one of them costs the whole download."""
    by_source: dict[ImageSource, dict[str, pins.Pin]] = {}
    for pin in (item.pin for item in inputs if item.pin["kind"] == "image"):
        if not pins.matches(file := IMAGE_FILES / pin["sha256"], pin):
            file.unlink(missing_ok=True)
            by_source.setdefault(ImageSource(pin["source"], pin["digest"]), {})[pin["sha256"]] = pin
    for source, wanted in by_source.items():
        say(f"Taking {len(wanted)} files from {source.text}")
        with source.open(IMAGE_FILES, os.environ) as image:
            layers.extract(image, wanted, IMAGE_FILES)


def _download(item: Input, file: Path) -> None:
    if item.pin["kind"] == "image":
        with replacing(file) as draft:
            shutil.copyfile(IMAGE_FILES / item.pin["sha256"], draft)
        return
    bootstrap.activate()
    from triton_dev import conda, download, seed

    if item.pin["kind"] == "wheel":
        download.wheel(item.pin, file)
    elif item.pin["kind"] == "conda":
        with replacing(file) as draft:
            shutil.copyfile(conda.archive(item.pin), draft)
    elif item.pin["kind"] == "hub":
        download.hub_file(item.pin, file)
    else:
        with replacing(file) as draft:
            seed.write_archive(item.pin["packages"], draft)
            if not pins.matches(draft, item.pin):
                raise Error(f"{item.name} does not match its pinned hash. Run scripts/lock conda.")


def _add(store: Store, item: Input, file: Path) -> None:
    if item.is_tree:
        store.add_tree(file, item.name)
    else:
        store.add_file(file)
    # Nix cannot fetch it again by itself, so keep it from the garbage collector.
    store.realise(item.store_path, CACHE / "roots" / Path(item.store_path).name)


def _missing(store: Store, inputs: Sequence[Input]) -> list[Input]:
    absent = store.missing(item.store_path for item in inputs)
    return [item for item in inputs if item.store_path in absent]


def download_to_store(store: Store, inputs: Sequence[Input]) -> None:
    _gather_image_files(missing := _missing(store, inputs))
    for item in missing:
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            file = item.file_in(Path(scratch))
            _download(item, file)
            _add(store, item, file)


def save(store: Store, inputs: Sequence[Input], directory: Path) -> None:
    """Fill `directory`, from the store where possible. Intact files stay as they are."""
    missing = _missing(store, inputs)
    _gather_image_files([i for i in missing if not pins.matches(i.file_in(directory), i.pin)])
    for item in inputs:
        file = item.file_in(directory)
        if pins.matches(file, item.pin):
            continue
        if item in missing:
            _download(item, file)
            continue
        with replacing(file) as draft:
            copy = store.dump if item.is_tree else shutil.copyfile
            copy(store.on_disk(item.store_path), draft)
            if not pins.matches(draft, item.pin):
                raise Error(f"{item.store_path} is damaged. Delete it with nix-store --delete.")


def load(store: Store, inputs: Sequence[Input], directory: Path) -> None:
    """Check all of `directory`, then add to the store what it lacks."""
    if not directory.is_dir():
        raise Error(f"{directory} is not a directory. Make it with scripts/build --fetch.")
    problems = Problems()
    for item in inputs:
        if not pins.matches(file := item.file_in(directory), item.pin):
            state = "altered (its SHA-256 is not the pinned one)" if file.exists() else "missing"
            problems.add(f"{file} is {state}. Save it again with scripts/build --fetch.")
    problems.raise_any()
    for item in _missing(store, inputs):
        _add(store, item, item.file_in(directory))
