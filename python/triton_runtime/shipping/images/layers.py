"""Streaming a layer. Nothing is ever written under a name that the image chose."""

import gzip
import hashlib
import importlib
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, cast

from triton_runtime.base.errors import Error
from triton_runtime.shipping.images.stored import UNREADABLE, Image, Layer, damage

BLOCK_BYTES = 2**16
GZIP, ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"

Visit = Callable[[tarfile.TarInfo, Iterator[bytes]], None]
"""Takes a member and its content."""


class _Hashing:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._digest = file, hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        self._digest.update(block := self._file.read(size))
        return block

    def finish(self) -> str:
        while self.read(BLOCK_BYTES):
            pass
        return f"sha256:{self._digest.hexdigest()}"


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    file = archive.extractfile(member) if member.isreg() else None
    while file and (block := file.read(BLOCK_BYTES)):
        yield block


def _zstd(title: str) -> Any:
    """scripts/build runs this file on the host's Python, which may have none."""
    try:
        return importlib.import_module("triton_runtime.shipping.nix.compression").zstd
    except ImportError:
        fix = "Run triton-runtime pin server on this host first, which keeps its files."
        raise Error(f"{title} is compressed with zstd, which this Python lacks. {fix}") from None


def stream(image: Image, layer: Layer, visit: Visit) -> None:
    """What `visit` saw can be trusted only once this has returned."""
    title = f"layer {image.layers.index(layer) + 1} of {len(image.layers)}"
    if (file := image.opener(layer.member)) is None:
        raise damage(image.name, f"it lacks {title}, {layer.member}")
    with file:
        start = file.read(4)
        file.seek(0)
        inner = stored = _Hashing(file)
        faults: type[Exception] = gzip.BadGzipFile
        if start.startswith(GZIP):
            inner = _Hashing(cast(IO[bytes], gzip.GzipFile(fileobj=cast(Any, stored), mode="rb")))
        elif start == ZSTD:
            zstd = _zstd(f"{title} of {image.name}")
            inner, faults = _Hashing(zstd.ZstdFile(stored)), zstd.ZstdError
        try:
            with tarfile.open(None, "r|", cast(Any, inner), BLOCK_BYTES, encoding="utf-8") as tar:
                while member := tar.next():
                    visit(member, _content(tar, member))
                    cast(Any, tar).members.clear()  # It would remember every one.
            is_whole = inner.finish() == layer.diff_id and layer.digest in (None, stored.finish())
        except (*UNREADABLE, faults) as error:
            raise damage(image.name, f"{title} cannot be read ({error})") from None
    if not is_whole:
        raise damage(image.name, f"{title} does not match its digest")


def extract(image: Image, wanted: Mapping[str, Mapping[str, Any]], directory: Path) -> None:
    """Save each file under its SHA-256, which maps to its `size` and its `layer`."""
    absent = {sha256: pin for sha256, pin in wanted.items() if not (directory / sha256).exists()}
    sizes = {pin["size"] for pin in absent.values()}

    def save(member: tarfile.TarInfo, content: Iterator[bytes]) -> None:
        if not member.isreg() or member.size not in sizes:
            return
        digest = hashlib.sha256()
        with tempfile.TemporaryDirectory(dir=directory) as scratch:
            with (draft := Path(scratch, "draft")).open("wb") as file:
                for block in content:
                    digest.update(block)
                    file.write(block)
            if absent.pop(digest.hexdigest(), None):
                draft.replace(directory / digest.hexdigest())

    directory.mkdir(parents=True, exist_ok=True)
    for layer in image.layers:
        if any(pin["layer"] == layer.diff_id for pin in absent.values()):
            stream(image, layer, save)
    if absent:
        raise Error(f"{image.name} is not the image that was pinned. Pin the server again.")
