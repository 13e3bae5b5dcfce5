"""Remembered hashes, so that a file is read or downloaded only when it has changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import hash_file, locked, stamp
from triton_runtime.base.formats import Format

FORMAT = Format(1)


class Digests:
    """SHA-256 by key: a file's stamp, or a source's own id for some bytes. It is only a cache."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._used: set[str] = set()
        self._changes: dict[str, str | None] = {}

    def _read(self) -> dict[str, str]:
        try:
            return dict(FORMAT.read(self._path)["sha256"])
        except (FileNotFoundError, Error, KeyError):
            return {}

    @cached_property
    def _saved(self) -> dict[str, str]:
        return self._read()

    def reread(self) -> None:
        """For a process that lasts: take up what others have saved."""
        vars(self).pop("_saved", None)

    def get(self, key: str) -> str | None:
        self._used.add(key)
        return self._changes[key] if key in self._changes else self._saved.get(key)

    def set(self, key: str, sha256: str | None) -> None:
        if self.get(key) != sha256:
            self._changes[key] = sha256

    def items(self) -> list[tuple[str, str]]:
        return [(key, found) for key, found in (self._saved | self._changes).items() if found]

    def of(self, path: Path) -> str:
        """The file's hash. It is read only if its inode, size or times are new to us."""
        key = stamp(path.stat())
        return self.get(key) or self.rehash(path)

    def rehash(self, path: Path) -> str:
        key = stamp(path.stat())
        self.set(key, sha256 := hash_file(path))
        return sha256

    @contextmanager
    def relinking(self, path: Path) -> Iterator[None]:
        """Keep the hash of `path` while the block adds or removes a link, which moves its ctime."""
        before = path.stat()
        yield
        after = path.stat()
        if stamp(before).rpartition(":")[0] == stamp(after).rpartition(":")[0]:
            sha256 = self.get(stamp(before))
            self.set(stamp(before), None)
            self.set(stamp(after), sha256)

    def forget_unused(self) -> None:
        self._changes |= dict.fromkeys(self._saved.keys() - self._used)

    def save(self) -> None:
        """Merge with what other processes have saved."""
        if not self._changes:
            return
        with locked(self._path.with_suffix(".lock")):
            merged = self._read() | self._changes
            self._saved = {key: found for key, found in merged.items() if found}
            FORMAT.write(self._path, {"sha256": self._saved})
        self._changes = {}
