"""Nix's archive of one store path."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error

BLOCK_BYTES = 2**20
MAGIC = b"nix-archive-1"
MAX_WORD_BYTES, MAX_NAME_BYTES, MAX_DEPTH = 4096, 255, 256
# What Nix gives every file.
TIMES = (1, 1)


@dataclass(frozen=True)
class HostFile:
    """A file on this host, and what it must hold."""

    path: Path
    size: int
    sha256: str | None = None

    @property
    def is_executable(self) -> bool:
        return bool(self.path.stat().st_mode & stat.S_IXUSR)

    def blocks(self) -> Iterator[bytes]:
        digest = hashlib.sha256()
        with self.path.open("rb", buffering=0) as file:
            while block := file.read(BLOCK_BYTES):
                if self.sha256:
                    digest.update(block)
                yield block
        if self.sha256 and digest.hexdigest() != self.sha256:
            raise Error(f"{self.path} is damaged or has just changed. Verify it, and try again.")


@dataclass(frozen=True)
class RawLink:
    """A link whose text a Path would tidy."""

    target: str


Node = Mapping[str, "Node"] | Path | RawLink | bytes | HostFile
"""A directory, a link to the path, or a file."""


def _framed(size: int, blocks: Iterable[bytes]) -> Iterator[bytes]:
    yield size.to_bytes(8, "little")
    yield from blocks
    yield bytes(-size % 8)


def _words(*words: str | bytes | Path) -> bytes:
    encoded = map(os.fsencode, words)
    return b"".join(part for word in encoded for part in _framed(len(word), [word]))


def scan(path: Path) -> Node:
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        return RawLink(os.readlink(path))  # noqa: PTH115
    if stat.S_ISDIR(status.st_mode):
        return {entry.name: scan(entry) for entry in path.iterdir()}
    return HostFile(path, status.st_size)


def _node(node: Node) -> Iterator[bytes]:
    if isinstance(node, Path | RawLink):
        target = node if isinstance(node, Path) else node.target
        yield _words("(", "type", "symlink", "target", target)
    elif isinstance(node, bytes):
        yield _words("(", "type", "regular", "contents", node)
    elif isinstance(node, HostFile):
        executable = ("executable", "") if node.is_executable else ()
        yield _words("(", "type", "regular", *executable, "contents")
        yield from _framed(node.size, node.blocks())
    else:
        yield _words("(", "type", "directory")
        for name in sorted(node, key=os.fsencode):
            yield _words("entry", "(", "name", name, "node")
            yield from _node(node[name])
            yield _words(")")
    yield _words(")")


def serialise(tree: Node) -> Iterator[bytes]:
    yield _words(MAGIC)
    yield from _node(tree)


class _NarReader:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self.expect(MAGIC)

    def require(self, condition: object) -> None:
        if not condition:
            raise Error("an archive of a store path is malformed. Make the bundle again.")

    def take(self, size: int) -> bytes:
        self.require(len(content := self._read(size)) == size)
        return content

    def size(self) -> int:
        return int.from_bytes(self.take(8), "little")

    def word(self, limit: int = MAX_WORD_BYTES) -> bytes:
        self.require((size := self.size()) <= limit)
        return self.take(size + -size % 8)[:size]

    def expect(self, *words: bytes) -> None:
        for word in words:
            self.require(self.word() == word)

    def kind(self) -> bytes:
        self.expect(b"(", b"type")
        return self.word()

    def names(self) -> Iterator[bytes]:
        """Of a directory. The caller reads each one's node."""
        last = b""
        while (word := self.word()) != b")":
            self.require(word == b"entry")
            self.expect(b"(", b"name")
            name = self.word(MAX_NAME_BYTES)
            self.require(name not in (b".", b"..") and b"/" not in name and b"\0" not in name)
            self.require(name > last)  # As for Nix, so none is empty or there twice.
            last = name
            self.expect(b"node")
            yield name
            self.expect(b")")

    def _restore_file(self, path: bytes) -> None:
        if is_executable := (word := self.word()) == b"executable":
            self.expect(b"", b"contents")
        self.require(is_executable or word == b"contents")
        size, mode = self.size(), 0o555 if is_executable else 0o444
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            for start in range(0, size, BLOCK_BYTES):
                file.write(self.take(min(BLOCK_BYTES, size - start)))
        self.take(-size % 8)
        self.expect(b")")

    def restore(self, path: bytes, depth: int = 0) -> None:
        """Paths are bytes here, since making a Path would take longer than making the file."""
        self.require(depth <= MAX_DEPTH)
        if (kind := self.kind()) == b"directory":
            os.mkdir(path)  # noqa: PTH102
            for name in self.names():
                self.restore(path + b"/" + name, depth + 1)
            os.chmod(path, 0o555)  # noqa: PTH101
        elif kind == b"symlink":
            self.expect(b"target")
            self.require((target := self.word()) and b"\0" not in target)
            os.symlink(target, path)  # noqa: PTH211
            self.expect(b")")
        else:
            self.require(kind == b"regular")
            self._restore_file(path)
        os.utime(path, TIMES, follow_symlinks=False)


def restore(read: Callable[[int], bytes], path: Path) -> None:
    """As Nix would leave it. It follows no link and replaces nothing, so it stays in `path`."""
    _NarReader(read).restore(bytes(path))


def files_in(read: Callable[[int], bytes], limit: int) -> dict[str, bytes]:
    """Of a directory that has only plain files, each of up to `limit` bytes."""
    parser, files = _NarReader(read), {}
    parser.require(parser.kind() == b"directory")
    for name in parser.names():
        parser.expect(b"(", b"type", b"regular", b"contents")
        files[os.fsdecode(name)] = parser.word(limit)
        parser.expect(b")")
    return files
