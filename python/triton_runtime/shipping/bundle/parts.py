"""A bundle on disk: one file, or the same bytes cut into FILE.001-of-003 and so on."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from triton_runtime.base.errors import Error
from triton_runtime.base.files import replacing, require_space

MAX_PARTS = 999
PART = re.compile(r"(.+)\.\d{3}-of-(\d{3})", re.DOTALL)


def _names(file: Path, count: int) -> list[Path]:
    return [file.with_name(f"{file.name}.{n + 1:03}-of-{count:03}") for n in range(count)]


def _present(file: Path) -> list[Path]:
    return sorted(file.parent.glob(f"{glob.escape(file.name)}.{'[0-9]' * 3}-of-{'[0-9]' * 3}"))


def require_unused(file: Path) -> None:
    """An earlier bundle may be the only base for --since."""
    if taken := [file] * os.path.lexists(file) or _present(file):
        raise Error(f"{taken[0]} already exists. Remove it, or choose another name.")
    if not file.parent.is_dir():
        raise Error(f"{file.parent} is not a directory. Create it, or choose another.")


def write(file: Path, blocks: Iterable[bytes], size: int, split: int | None) -> list[Path]:
    """The files appear only once all of them are whole."""
    part_size = split or size
    if (count := -(-size // part_size)) > MAX_PARTS:
        raise Error(f"that would be {count:,} parts, and the limit is {MAX_PARTS}. Raise --split.")
    require_space(file.parent, size, "Free some, or write it elsewhere.")
    paths, pending, source = _names(file, count) if count > 1 else [file], b"", iter(blocks)
    with ExitStack() as drafts:
        for path in paths:
            with drafts.enter_context(replacing(path)).open("wb") as part:
                while room := part_size - part.tell():
                    if not pending and not (pending := next(filter(None, source), b"")):
                        break
                    part.write(pending[:room])
                    pending = pending[room:]
                part.flush()
                os.fsync(part.fileno())
    return paths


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
    """Reads the parts as one stream."""

    def __init__(self, parts: list[Path]) -> None:
        self.place = parts[0]
        """The part that was read last."""
        self._files = self._open_each(parts)
        self._file: BinaryIO | None = next(self._files)

    def _open_each(self, parts: list[Path]) -> Iterator[BinaryIO]:
        for self.place in parts:
            with self.place.open("rb") as file:
                yield file

    def read(self, size: int) -> bytes:
        """Less than `size` only at the end."""
        content = b""
        while self._file and len(content) < size:
            if not (block := self._file.read(size - len(content))):
                self._file = next(self._files, None)
            content += block
        return content
