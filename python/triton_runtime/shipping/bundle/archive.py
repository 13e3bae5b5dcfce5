"""A tar file with one spelling for each content, so that no byte of it can change unnoticed."""

import hashlib
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.shipping.bundle import parts
from triton_runtime.shipping.bundle.nar import BLOCK_BYTES

RECORD = tarfile.BLOCKSIZE
END = bytes(2 * RECORD)


@dataclass(frozen=True)
class TarMember:
    name: str
    size: int
    sha256: str


@dataclass(frozen=True)
class Entry:
    member: TarMember
    blocks: Callable[[], Iterable[bytes]]

    @classmethod
    def of(cls, name: str, content: bytes) -> "Entry":
        member = TarMember(name, len(content), hashlib.sha256(content).hexdigest())
        return cls(member, lambda: [content])


def header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf(tarfile.GNU_FORMAT)


def padding(size: int) -> bytes:
    return bytes(-size % RECORD)


def size_of(entries: Sequence[Entry]) -> int:
    members = (entry.member for entry in entries)
    return sum(len(header(m.name, m.size) + padding(m.size)) + m.size for m in members) + len(END)


def serialise(entries: Iterable[Entry]) -> Iterator[bytes]:
    for entry in entries:
        yield header(entry.member.name, entry.member.size)
        yield from entry.blocks()
        yield padding(entry.member.size)
    yield END


class Reader:
    """Takes members in the order that the caller expects them, and never a name from the file."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._parts = parts.find(file)
        self._stream = parts.Joined(self._parts)
        self._start = self._stream.place
        self._hasher = ThreadPoolExecutor(1)  # Hashing takes as long as reading and writing.

    def damage(self, cause: str) -> Error:
        places = dict.fromkeys(map(str, (self._start, self._stream.place)))
        subject = " to ".join(places) if len(places) == 1 else f"one of {' to '.join(places)}"
        return Error(f"{subject} is damaged: {cause}. Copy it again.")

    def _read(self, size: int) -> bytes:
        if len(content := self._stream.read(size)) < size:
            raise Error(f"{self._parts[-1]} is cut short. Copy it again.")
        return content

    def _expect(self, expected: bytes, name: str) -> None:
        if self._read(len(expected)) != expected:
            raise self.damage(f"the frame of {name} has changed")

    def small(self, name: str, limit: int) -> bytes:
        """A member whose size nothing has vouched for yet."""
        found = self._stream.read(RECORD)
        try:
            size = tarfile.TarInfo.frombuf(found, "utf-8", "replace").size
        except tarfile.HeaderError:
            size = 0
        if not 0 <= size <= limit or found != header(name, size):
            raise Error(f"{self.file} is not a bundle, or its start is damaged. Check the file.")
        content = self._read(size)
        self._expect(padding(size), name)
        return content

    def check(self, member: TarMember, keep: Callable[[bytes], object] | None = None) -> None:
        self._start, digest = self._stream.place, hashlib.sha256()
        self._expect(header(member.name, member.size), member.name)
        hashing = self._hasher.submit(digest.update, b"")
        for start in range(0, member.size, BLOCK_BYTES):
            block = self._read(min(BLOCK_BYTES, member.size - start))
            hashing.result()
            hashing = self._hasher.submit(digest.update, block)
            if keep:
                keep(block)
        hashing.result()
        if digest.hexdigest() != member.sha256:
            raise self.damage(f"{member.name} does not match its signed hash")
        self._expect(padding(member.size), member.name)

    def finish(self) -> None:
        self._start = self._stream.place
        if self._read(len(END)) != END or self._stream.read(1):
            raise self.damage("its end has changed")
