"""What every source gives: the files at an origin, and a way to read each."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from triton_runtime.base.errors import Error
from triton_runtime.models.sources.checksum import Checksum
from triton_runtime.models.store.manifest import LITTER, hash_json
from triton_runtime.models.store.origin import Origin, is_confined
from triton_runtime.settings import Network

MAX_FILES = 100_000
MAX_NAME_BYTES, MAX_PATH_BYTES = 255, 1024
BLOCK_BYTES = 2**18
STALL_SECONDS = 60


class Absent(Error):
    """The source answered, and has nothing there."""


class RangeIgnored(Exception):
    """The server answered a request for part of a file with all of it."""


def network_advice(reason: str, ca_variable: str) -> str:
    """A Nix package trusts the public authorities, and not those that the host has added."""
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return f"For a private CA, set {ca_variable} to its bundle."
    return "Check the network."


def stall_seconds(network: Network) -> float:
    """How long a connection may be silent."""
    return min(network.timeout or STALL_SECONDS, STALL_SECONDS)


@dataclass(eq=False)
class SourceFile(ABC):
    name: str
    """For messages."""
    size: int
    key: str
    """Files with one key have the same bytes."""
    sha256: str | None
    """Where the source states it."""

    @abstractmethod
    def read(self, start: int, end: int) -> Iterator[bytes]:
        """One attempt, which yields bytes as soon as they come."""

    def checksum(self) -> Checksum | None:
        """A fresh check of any other kind that the source has."""
        return None

    def range_header(self, start: int, end: int) -> str | None:
        return None if (start, end) == (0, self.size) else f"bytes={start}-{end - 1}"

    def require_range(self, start: int, end: int, content_range: str | None) -> None:
        if self.range_header(start, end) is None:
            return
        if not (content_range or "").startswith(f"bytes {start}-{end - 1}/"):
            raise RangeIgnored


def parents(paths: Iterable[str]) -> set[str]:
    directories = {path.rpartition("/")[0] for path in paths} - {""}
    return directories | parents(directories) if directories else directories


@dataclass(frozen=True)
class Listing:
    origin: Origin
    """With its commit and endpoint, where it has them."""
    files: dict[str, SourceFile]
    directories: frozenset[str]
    is_one_file: bool = False

    @classmethod
    def of(cls, origin: Origin, entries: Iterable[tuple[str, SourceFile | None]]) -> "Listing":
        """From paths below the origin, with None for a directory. "" is the origin as a file."""
        found: dict[str, SourceFile | None] = {}
        for count, (path, file) in enumerate(entries):
            if count >= MAX_FILES:
                raise Error(f"{origin.url} has over {MAX_FILES:,} files. Is it one model?")
            if path:
                _check_path(origin, path)
            if LITTER.isdisjoint(path.split("/")):
                found[path] = file
        itself = found.pop("", None)
        if itself and not found:
            return cls(origin, {PurePosixPath(origin.path).name: itself}, frozenset(), True)
        if not found:
            raise Absent(f"there is nothing at {origin.url}. Check the name.")
        directories = parents(found) | {path for path, file in found.items() if file is None}
        files = {path: file for path, file in found.items() if file}
        for path in files.keys() & directories:
            if files.pop(path).size:  # An empty one is some tool's mark for a folder.
                raise Error(f"{origin.url} has {path!r} as a file and a folder. Remove one.")
        return cls(origin, files, frozenset(directories))

    @property
    def sha256(self) -> str:
        files = {path: [file.size, file.key] for path, file in self.files.items()}
        return hash_json([sorted(self.directories), files])


def _check_path(origin: Origin, path: str) -> None:
    if not is_confined(path):
        raise Error(
            f"{origin.url} has the name {path!r}, which leaves the model's directory or has an "
            "empty part or a control character. Rename or remove it."
        )
    parts = os.fsencode(path).split(b"/")
    if max(map(len, parts)) > MAX_NAME_BYTES or len(b"/".join(parts)) > MAX_PATH_BYTES:
        raise Error(f"{origin.url} has a name that is too long, {path[:60]!r}... Shorten it.")
