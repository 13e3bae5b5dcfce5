"""A store that we write ourselves, as Nix would have."""

import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import (
    exchange,
    locked,
    remove_tree,
    require_space,
    sync_directory,
    sync_filesystem,
)
from triton_runtime.base.walk import with_steps
from triton_runtime.shipping.nix import compression
from triton_runtime.shipping.nix.database import Database
from triton_runtime.shipping.nix.paths import STORE, PathInfo, base32, hash_part
from triton_runtime.shipping.nix.store import HOST, PackageStore, Parcel

# In the store itself, since a read-only directory cannot be moved to another.
DRAFT = ".triton-draft-"


def _leads_to(link: Path) -> str | None:
    """Without looking in the store, which may be elsewhere."""
    seen = set()
    while link.parent != STORE and link.is_symlink() and link not in seen:
        seen.add(link)
        link = link.parent / link.readlink()
    return str(link) if link.parent == STORE else None


@dataclass(frozen=True)
class DirectStore(PackageStore):
    root: Path = HOST

    @property
    def _state(self) -> Path:
        return self.root / "nix/var/nix"

    @property
    def _database(self) -> Database:
        return Database(self._state / "db")

    def _draft(self, path: str) -> Path:
        return self.directory / f"{DRAFT}{hash_part(path)}"

    def _clear_drafts(self) -> None:
        for draft in self.directory.glob(f"{DRAFT}*"):
            remove_tree(draft)

    @contextmanager
    def changing(self) -> Iterator[None]:
        self.directory.mkdir(parents=True, exist_ok=True)
        with super().changing(), locked(self._state / "gc.lock", shared=True):
            self._clear_drafts()
            try:
                yield
            finally:
                self._clear_drafts()

    def missing(self, paths: Collection[str]) -> list[str]:
        valid = self._database.read()
        return [path for path in paths if not (path in valid and self._has(path))]

    def _has(self, path: str) -> bool:
        return os.path.lexists(self.on_disk(path))

    def registered(self, paths: Collection[str]) -> set[str]:
        """With those that a deletion had no time to strike off."""
        return self._database.read().keys() & paths

    def closure(self, roots: Collection[str | Path]) -> dict[str, PathInfo]:
        valid = self._database.read()

        def references(path: str) -> Sequence[str]:
            if path not in valid:
                raise Error(f"{path} is not a valid path of {self.directory}. Put Nix on PATH.")
            return valid[path].references

        return {path: valid[path] for path in sorted(with_steps(map(str, roots), references))}

    def referrers(self, paths: Collection[str]) -> set[str]:
        infos = self._database.read().values()
        return {info.path for info in infos if any(path in paths for path in info.references)}

    def roots(self) -> set[str]:
        links = (link for top in ("profiles", "gcroots") for link in (self._state / top).rglob("*"))
        return set(filter(None, map(_leads_to, links)))

    def require_room(self, packed: int, unpacked: int) -> None:
        require_space(self.directory, unpacked, "Free some.")

    def add(self, parcels: Sequence[Parcel]) -> None:
        infos = [parcel.entry.info for parcel in parcels]
        for parcel in parcels:
            compression.unpack(parcel.entry, parcel.blocks(), self._draft(parcel.entry.info.path))
        sync_filesystem(self.directory)
        for path in (info.path for info in infos):
            # What a killed install left there is not known to be whole.
            move = exchange if self._has(path) else os.rename
            move(self._draft(path), self.on_disk(path))
        sync_directory(self.directory)
        self._database.register(infos)
        sync_filesystem(self._state)

    def keep(self, path: str, link: Path) -> None:
        if not link.is_relative_to(self._state / "profiles"):
            name = base32(hashlib.sha1(bytes(link)).digest())
            (mention := self._state / "gcroots/auto" / name).parent.mkdir(0o755, True, True)
            mention.unlink(missing_ok=True)
            mention.symlink_to(link)
        link.symlink_to(path)

    def delete(self, paths: Collection[str]) -> None:
        """The files go first, since on a full disk the database cannot change."""
        for path in filter(self._has, paths):
            self.on_disk(path).rename(self._draft(path))
        sync_directory(self.directory)
        self._clear_drafts()
        self._database.forget(paths)
