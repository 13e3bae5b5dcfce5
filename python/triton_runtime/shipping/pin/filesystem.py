"""The files that a container of an image would see, as an index in memory."""

import hashlib
import logging
import posixpath
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from triton_runtime.shipping.images import layers
from triton_runtime.shipping.images.stored import Image, Layer, damage

log = logging.getLogger(__name__)

WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"
MAX_LINKS = 40
MAX_TEXT_BYTES = 2**14
READ_LATER = ("TRITON_VERSION", "ld.so.conf")


@dataclass(frozen=True, slots=True)
class Linking:
    needed: list[str]
    rpath: list[str]
    runpath: list[str]


@dataclass(frozen=True, slots=True)
class ImageFile:
    sha256: str
    size: int
    layer: str
    is_executable: bool
    linking: Linking | None
    """For a dynamically linked x86-64 file."""
    text: str


ImageDirectory = dict[str, "ImageNode"]
ImageNode = ImageDirectory | ImageFile | str
"""Text is a symbolic link's target."""


def _linking(file: IO[bytes]) -> Linking | None:
    try:
        elf = ELFFile(file)
        dynamic = next(elf.iter_segments("PT_DYNAMIC"), None)
        if not isinstance(dynamic, DynamicSegment) or elf["e_machine"] != "EM_X86_64":
            return None
        needed, rpath, runpath = (
            [getattr(tag, name) for tag in dynamic.iter_tags(f"DT_{name.upper()}")]
            for name in ("needed", "rpath", "runpath")
        )
    except (ELFError, AssertionError, ValueError, OSError):
        return None  # Images hold debug files and test data that only look like programs.
    return Linking(needed, ":".join(rpath).split(":"), ":".join(runpath).split(":"))


def _file(
    member: tarfile.TarInfo, content: Iterator[bytes], layer: str, spool: IO[bytes]
) -> ImageFile:
    start = next(content, b"")
    digest, is_elf = hashlib.sha256(start), start.startswith(b"\x7fELF")
    if is_elf:  # Its parser needs to seek.
        spool.seek(0)
        spool.truncate()
        spool.write(start)
    for block in content:
        digest.update(block)
        if is_elf:
            spool.write(block)
    is_read_later = any(word in member.name for word in READ_LATER)
    text = start[:MAX_TEXT_BYTES].decode(errors="replace") if is_read_later else ""
    linking = _linking(spool) if is_elf else None
    is_executable = bool(member.mode & 0o100)
    return ImageFile(digest.hexdigest(), member.size, layer, is_executable, linking, text)


class Filesystem:
    def __init__(self, image: Image, scratch: Path) -> None:
        self._image = image
        self._root: ImageDirectory = {}
        with tempfile.TemporaryFile(dir=scratch) as spool:
            for number, layer in enumerate(image.layers, 1):
                log.info("reading layer %d of %d", number, len(image.layers))
                self._apply(layer, spool)

    def real_path(self, path: str) -> str:
        """With links followed inside the image, as far as the path exists."""
        pending, links = path.split("/")[::-1], 0
        trail: list[tuple[str, ImageNode | None]] = [("", self._root)]
        while pending:
            name, here = pending.pop(), trail[-1][1]
            node = here.get(name) if isinstance(here, dict) else None
            if name == "..":
                del trail[max(len(trail) - 1, 1) :]
            elif isinstance(node, str) and (links := links + 1) <= MAX_LINKS:
                del trail[1 if node.startswith("/") else len(trail) :]
                pending += node.split("/")[::-1]
            elif name not in ("", "."):
                trail.append((name, node))
        return "/".join(name for name, _ in trail) or "/"

    def _get(self, path: str) -> ImageNode | None:
        node: ImageNode | None = self._root
        for name in filter(None, self.real_path(path).split("/")):
            node = node.get(name) if isinstance(node, dict) else None
        return node

    def file(self, path: str) -> ImageFile | None:
        return node if isinstance(node := self._get(path), ImageFile) else None

    def directory(self, path: str) -> ImageDirectory:
        return node if isinstance(node := self._get(path), dict) else {}

    def walk(self, path: str) -> Iterator[str]:
        """The files below it. Links to files count, and links to directories don't."""
        for name, node in sorted(self.directory(path).items()):
            if isinstance(node, dict):
                yield from self.walk(f"{path}/{name}")
            elif self.file(f"{path}/{name}"):
                yield f"{path}/{name}"

    def _make_directory(self, path: str) -> ImageDirectory:
        here = self._root
        for name in filter(None, self.real_path(path).split("/")):
            if not isinstance(inner := here.get(name), dict):
                inner = here[name] = {}
            here = inner
        return here

    def _apply(self, layer: Layer, spool: IO[bytes]) -> None:
        added: list[tuple[str, ImageNode, bool]] = []

        def visit(member: tarfile.TarInfo, content: Iterator[bytes]) -> None:
            if ".." in member.name.split("/"):
                raise damage(self._image.name, f"the name {member.name!r} leaves the image")
            path = posixpath.normpath(f"/{member.name.lstrip('/')}")
            parent, name = posixpath.split(path)
            # A whiteout hides only what lower layers hold, so additions wait until the end.
            if name == OPAQUE:
                self.directory(parent).clear()
            elif name.startswith(WHITEOUT):
                self.directory(parent).pop(name.removeprefix(WHITEOUT), None)
            elif member.isreg():
                added.append((path, _file(member, content, layer.diff_id, spool), False))
            elif name and (member.isdir() or member.issym() or member.islnk()):
                added.append((path, {} if member.isdir() else member.linkname, member.islnk()))

        layers.stream(self._image, layer, visit)
        for path, node, is_hard_link in added:
            if is_hard_link:
                parent, name = posixpath.split(f"/{node}")
                if isinstance(node := self.directory(parent).get(name, {}), dict):
                    raise damage(self._image.name, f"{path} is a hard link to nothing")
            parent, name = posixpath.split(path)
            directory = self._make_directory(parent)
            if not (isinstance(node, dict) and isinstance(directory.get(name), dict)):
                directory[name] = node
