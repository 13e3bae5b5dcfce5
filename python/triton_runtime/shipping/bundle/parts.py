"""A bundle on disk: one file, or the same bytes cut into FILE.001-of-003 and so on."""

import glob
import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import require_space, sync_directory
from triton_runtime.host import private

MAX_PARTS = 999
PART = re.compile(r"(.+)\.\d{3}-of-(\d{3})", re.DOTALL)


def _names(file: Path, count: int) -> list[Path]:
    return [file.with_name(f"{file.name}.{n + 1:03}-of-{count:03}") for n in range(count)]


def _present(file: Path) -> list[Path]:
    return sorted(file.parent.glob(f"{glob.escape(file.name)}.{'[0-9]' * 3}-of-{'[0-9]' * 3}"))


def is_present(file: Path) -> bool:
    return file.exists() or bool(_present(file))


def require_unused(file: Path) -> None:
    """An earlier bundle may be the only base for --since."""
    if taken := [file] * os.path.lexists(file) or _present(file):
        raise Error(f"{taken[0]} already exists. Remove it, or choose another name.")
    if not file.parent.is_dir():
        raise Error(f"{file.parent} is not a directory. Create it, or choose another.")


def write(file: Path, blocks: Iterable[bytes], size: int, split: int | None) -> dict[Path, str]:
    """The files appear only once all of them are whole. Returns the SHA-256 of each."""
    part_size = split or size
    if (count := -(-size // part_size)) > MAX_PARTS:
        raise Error(f"that would be {count:,} parts, and the limit is {MAX_PARTS}. Raise --split.")
    digests = {path: hashlib.sha256() for path in (_names(file, count) if count > 1 else [file])}
    pending, source = b"", iter(blocks)
    with private.scratch_in(file.parent) as scratch:
        require_space(file.parent, size, "Free some, or write it elsewhere.")
        for number, digest in enumerate(digests.values()):
            with (scratch / str(number)).open("wb") as part:
                while room := part_size - part.tell():
                    if not pending and not (pending := next(filter(None, source), b"")):
                        break
                    block, pending = pending[:room], pending[room:]
                    digest.update(block)
                    part.write(block)
                part.flush()
                os.fsync(part.fileno())
        for number, path in enumerate(digests):
            (scratch / str(number)).rename(path)
    sync_directory(file.parent)
    return {path: digest.hexdigest() for path, digest in digests.items()}


def find(typed: Path) -> list[Path]:
    """Every part, from the bundle's name or that of any one."""
    named = PART.fullmatch(typed.name)
    file = typed.with_name(named[1]) if named else typed
    if not named and os.path.lexists(file):
        if not file.is_file():
            raise Error(f"{file} is not a file. Give the bundle's.")
        return [file]
    present = _present(file)
    if not present:
        raise Error(f"there is no bundle at {typed}. Check the name.")
    parts = _names(file, max(int(named[2] if named else present[0].name[-3:]), 1))
    if missing := [part.name for part in parts if not part.is_file()]:
        raise Error(f"{file} lacks {', '.join(missing)}. Put every part in one directory.")
    longest = max(part.stat().st_size for part in parts)
    if short := [part for part in parts[:-1] if part.stat().st_size != longest]:
        raise Error(f"{short[0]} is shorter than the other parts. Copy it again.")
    return parts


class Joined:
    """The parts as one file."""

    def __init__(self, typed: Path) -> None:
        self.parts = find(typed)
        self.size = sum(part.stat().st_size for part in self.parts)
        self._part_size = max(self.parts[0].stat().st_size, 1)

    def _number(self, offset: int) -> int:
        return min(offset // self._part_size, len(self.parts) - 1)

    def part_at(self, offset: int) -> Path:
        return self.parts[self._number(offset)]

    def read(self, offset: int, size: int) -> bytes:
        """Less than `size` only at the end."""
        content = b""
        while len(content) < size:
            number = self._number(position := offset + len(content))
            with self.parts[number].open("rb", buffering=0) as file:
                start = position - number * self._part_size
                if not (block := os.pread(file.fileno(), size - len(content), start)):
                    break
            content += block
        return content
