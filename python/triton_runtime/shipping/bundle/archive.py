"""A tar file with one spelling for each content, so that no byte of it can change unnoticed."""

import hashlib
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.shipping.bundle.parts import Joined
from triton_runtime.shipping.nix.nar import BLOCK_BYTES

RECORD = tarfile.BLOCKSIZE
END = bytes(2 * RECORD)


@dataclass(frozen=True)
class TarMember:
    name: str
    size: int
    sha256: str

    @property
    def length(self) -> int:
        """With its frame."""
        return len(header(self.name, self.size) + padding(self.size)) + self.size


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
    return sum(entry.member.length for entry in entries) + len(END)


def serialise(entries: Iterable[Entry]) -> Iterator[bytes]:
    for entry in entries:
        yield header(entry.member.name, entry.member.size)
        yield from entry.blocks()
        yield padding(entry.member.size)
    yield END


class Reader:
    """Takes members where the caller expects them, and never a name from the file."""

    def __init__(self, file: Path) -> None:
        self.file, self.joined = file, Joined(file)

    def damage(self, cause: str, start: int, size: int = 0) -> Error:
        places = dict.fromkeys(str(self.joined.part_at(at)) for at in (start, start + size))
        subject = " to ".join(places) if len(places) == 1 else f"one of {' to '.join(places)}"
        return Error(f"{subject} is damaged: {cause}. Copy it again.")

    def _require_size(self, size: int) -> None:
        if self.joined.size < size:
            raise Error(f"{self.joined.parts[-1]} is cut short. Copy it again.")

    def _expect(self, offset: int, expected: bytes, name: str) -> None:
        if self.joined.read(offset, len(expected)) != expected:
            raise self.damage(f"the frame of {name} has changed", offset, len(expected))

    def small(self, offset: int, name: str, limit: int) -> tuple[bytes, int]:
        """A member whose size nothing has vouched for yet, and where the next one starts."""
        found = self.joined.read(offset, RECORD)
        try:
            size = tarfile.TarInfo.frombuf(found, "utf-8", "replace").size
        except tarfile.HeaderError:
            size = 0
        if not 0 <= size <= limit or found != header(name, size):
            raise Error(f"{self.file} is not a bundle, or its start is damaged. Check the file.")
        self._require_size(end := offset + RECORD + size + len(padding(size)))
        self._expect(offset + RECORD + size, padding(size), name)
        return self.joined.read(offset + RECORD, size), end

    def hashed(self, offset: int, wanted: TarMember) -> Iterator[bytes]:
        """Bytes with no frame. It raises after the last of them if they are not the signed ones."""
        digest = hashlib.sha256()
        with ThreadPoolExecutor(1) as hasher:  # Hashing takes as long as reading and writing.
            hashing = hasher.submit(digest.update, b"")
            for start in range(0, wanted.size, BLOCK_BYTES):
                block = self.joined.read(offset + start, min(BLOCK_BYTES, wanted.size - start))
                hashing.result()
                hashing = hasher.submit(digest.update, block)
                yield block
        if digest.hexdigest() != wanted.sha256:
            raise self.damage(f"{wanted.name} does not match its signed hash", offset, wanted.size)

    def blocks(self, offset: int, member: TarMember) -> Iterator[bytes]:
        self._expect(offset, frame := header(member.name, member.size), member.name)
        yield from self.hashed(offset + len(frame), member)
        self._expect(offset + len(frame) + member.size, padding(member.size), member.name)

    def require_end(self, offset: int) -> None:
        self._require_size(offset + len(END))
        if self.joined.read(offset, len(END) + 1) != END:
            raise self.damage("its end has changed", offset)
