"""Nix's archive and cache formats, for the few store paths that we make without building them."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error

STORE = Path("/nix/store")
ALPHABET = "0123456789abcdfghijklmnpqrsvwxyz"
BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class HostFile:
    """A file on this host, and what it must hold."""

    path: Path
    size: int
    sha256: str

    def blocks(self) -> Iterator[bytes]:
        digest = hashlib.sha256()
        with self.path.open("rb", buffering=0) as file:
            while block := file.read(BLOCK_BYTES):
                digest.update(block)
                yield block
        if digest.hexdigest() != self.sha256:
            raise Error(f"{self.path} is damaged or has just changed. Verify it, and try again.")


Node = Mapping[str, "Node"] | Path | bytes | HostFile
"""A directory, a link to the path, or a file."""


def _framed(size: int, blocks: Iterable[bytes]) -> Iterator[bytes]:
    yield size.to_bytes(8, "little")
    yield from blocks
    yield bytes(-size % 8)


def _words(*words: str | Path) -> bytes:
    encoded = map(os.fsencode, words)
    return b"".join(part for word in encoded for part in _framed(len(word), [word]))


def _node(node: Node) -> Iterator[bytes]:
    if isinstance(node, Path):
        yield _words("(", "type", "symlink", "target", node)
    elif isinstance(node, bytes):
        yield _words("(", "type", "regular", "contents")
        yield from _framed(len(node), [node])
    elif isinstance(node, HostFile):
        executable = ("executable", "") if node.path.stat().st_mode & 0o100 else ()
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
    yield _words("nix-archive-1")
    yield from _node(tree)


def base32(digest: bytes) -> str:
    number, length = int.from_bytes(digest, "little"), (len(digest) * 8 + 4) // 5
    return "".join(ALPHABET[number >> 5 * place & 31] for place in reversed(range(length)))


def from_base32(text: str) -> str:
    """A SHA-256 as hexadecimal digits."""
    number = sum(ALPHABET.index(digit) << 5 * place for place, digit in enumerate(text[::-1]))
    return number.to_bytes(32, "little").hex()


def info_name(path: str) -> str:
    return f"{Path(path).name[:32]}.narinfo"


@dataclass(frozen=True)
class PathInfo:
    path: str
    sha256: str
    size: int
    """These two are of its archive."""
    references: tuple[str, ...] = ()
    is_content_addressed: bool = False

    @classmethod
    def of(cls, name: str, tree: Node, references: Iterable[str] = ()) -> "PathInfo":
        """Named by its content, as `nix store add` would."""
        digest, size, references = hashlib.sha256(), 0, tuple(sorted(set(references)))
        for block in serialise(tree):
            digest.update(block)
            size += len(block)
        fingerprint = ":".join(["source", *references, "sha256", digest.hexdigest(), str(STORE)])
        folded = bytearray(20)
        for index, byte in enumerate(hashlib.sha256(f"{fingerprint}:{name}".encode()).digest()):
            folded[index % 20] ^= byte
        path = f"{STORE}/{base32(bytes(folded))}-{name}"
        return cls(path, digest.hexdigest(), size, references, True)

    @property
    def url(self) -> str:
        return f"nar/{Path(self.path).name[:32]}.nar"

    def narinfo(self) -> str:
        """Its entry in a cache that holds the archive uncompressed."""
        digest = f"sha256:{base32(bytes.fromhex(self.sha256))}"
        fields = {
            "StorePath": self.path,
            "URL": self.url,
            "Compression": "none",
            "FileHash": digest,
            "FileSize": self.size,
            "NarHash": digest,
            "NarSize": self.size,
            "References": " ".join(Path(path).name for path in self.references),
            **({"CA": f"fixed:r:{digest}"} if self.is_content_addressed else {}),
        }
        return "".join(f"{name}: {value}\n" for name, value in fields.items())
