"""A directory or a file on this host."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import stamp
from triton_runtime.models.sources.listing import BLOCK_BYTES, Absent, Listing, SourceFile
from triton_runtime.models.store.manifest import walk
from triton_runtime.models.store.origin import FORMS, Origin
from triton_runtime.settings import Network


@dataclass(eq=False)
class LocalFile(SourceFile):
    path: Path
    stamp: str

    @classmethod
    def at(cls, path: Path) -> "LocalFile":
        if not path.is_file():
            raise Error(f"{path} is a broken link or a special file. Repair or remove it.")
        status = path.stat()
        return cls(str(path), status.st_size, f"copy:{stamp(status)}", None, path, stamp(status))

    def read(self, start: int, end: int) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(start)
            for position in range(start, end, BLOCK_BYTES):
                yield file.read(min(BLOCK_BYTES, end - position))
            if stamp(os.fstat(file.fileno())) != self.stamp:
                raise Error(f"{self.path} changed while it was being copied. Run this again.")


def entries_under(root: Path) -> Iterator[tuple[str, LocalFile | None]]:
    if not root.is_dir():
        yield "", LocalFile.at(root)
        return
    for name, entry in walk(root):
        yield name, None if entry.is_dir() else LocalFile.at(Path(entry))


def list_files(origin: Origin, _network: Network) -> Listing:
    if not os.path.lexists(origin.url):
        raise Absent(f"{origin.url} does not exist. {FORMS}")
    return Listing.of(origin, entries_under(Path(origin.url)))
