"""Putting built models into a repository, each whole or not at all."""

import itertools
import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import exchange, nearest_existing, sync_directory, sync_filesystem
from triton_runtime.models.store.models import LEDGER, ModelStore
from triton_runtime.models.store.records import Ledger, Pending, Record
from triton_runtime.models.store.room import keep_reserve
from triton_runtime.models.store.shelf import Shelf
from triton_runtime.models.store.snapshots import Snapshots

log = logging.getLogger(__name__)

LINK, DIRECTORY = "symlink-store", "replace-dir"


@dataclass(frozen=True)
class Publication:
    record: Record
    built: Path | None = None
    """The new directory, unless only the record changes."""


def _device(path: Path) -> int:
    return nearest_existing(path).stat().st_dev


def is_in_the_way(store: ModelStore, name: str, record: Record | None, strategy: str) -> bool:
    """Whether publishing must set the repository's entry aside."""
    entry = store.repository / name
    is_plain = entry.exists() and not entry.is_symlink()
    return store.is_foreign(name, record) or (is_plain and strategy == LINK)


def require_room(store: ModelStore, name: str, record: Record | None, strategy: str) -> None:
    if strategy == DIRECTORY and _device(store.root) != _device(store.repository):
        raise Error(
            f"replace-dir needs {store.root} and {store.repository} on one file system. "
            "Move TRITON_MODEL_STATE_DIR there, or use TRITON_PUBLISH_STRATEGY=symlink-store."
        )
    if strategy == LINK and not store.settings.migrate and is_in_the_way(store, name, record, LINK):
        other = "" if store.is_foreign(name, record) else ", or TRITON_PUBLISH_STRATEGY=replace-dir"
        raise Error(
            f"{store.repository / name} exists and is not a link into the model store. "
            f"Set TRITON_PUBLISH_MIGRATE_TARGET_DIR=1 once to move it aside{other}."
        )


def _place_aside(store: ModelStore, name: str) -> Path:
    """An unused path outside the repository, to which its entry can be renamed."""
    repository = store.repository.resolve()
    for home in (store.set_aside, repository.with_name(f".{repository.name}.set-aside")):
        if _device(home) == _device(repository):
            home.mkdir(exist_ok=True)
            # While the entry has this inode, whatever has this name is from an attempt of ours.
            place = home / f"{name}-{(repository / name).lstat().st_ino}"
            if place.is_symlink():
                place.unlink()
            return _unused(place)
    raise Error(f"{repository / name} cannot be set aside on its file system. Move it yourself.")


def _unused(path: Path) -> Path:
    names = itertools.chain([path.name], (f"{path.name}.{n}" for n in itertools.count(2)))
    return next(path.with_name(name) for name in names if not os.path.lexists(path.with_name(name)))


def _shelve(store: ModelStore, name: str, built: Path, sha256: str) -> Path:
    (store.published / name).mkdir(parents=True, exist_ok=True)
    with store.lock(store.internal / "published.lock"):
        return built.rename(_unused(store.published / name / sha256))


def _freshen(model: Path) -> None:
    """Triton reloads only what is newer than all that it saw before, ctimes included."""
    moment = time.time_ns()
    for directory in (model, *filter(Path.is_dir, model.iterdir())):
        os.utime(directory, ns=(moment, moment))


def _replace_directory(
    store: ModelStore, name: str, built: Path, old: Record | None, aside: Path | None
) -> None:
    entry = store.repository / name
    if not os.path.lexists(entry):
        built.rename(entry)
        return
    # It goes first to where the old one belongs, so that the exchange is the only step.
    sha256 = old.current.sha256 if old else "link"
    spare = built.rename(aside) if aside else _shelve(store, name, built, sha256)
    exchange(spare, entry)
    if spare.is_symlink() and not aside:
        spare.unlink()


class Publisher:
    """Holds the repository's lock."""

    def __init__(self, store: ModelStore) -> None:
        self._store = store
        self.records = store.records()

    def _write(self, pending: Mapping[str, Pending]) -> None:
        ledger = Ledger(str(self._store.repository), self.records, pending)
        if ledger != self._store.ledger():
            ledger.write(self._store.state / LEDGER)

    def apply(self, changes: Mapping[str, Publication]) -> None:
        """Steps must come before their ensemble."""
        store = self._store
        built = {name: change.built for name, change in changes.items() if change.built}
        for name in built:
            require_room(store, name, self.records.get(name), changes[name].record.strategy)
        if built:
            self._write({n: Pending(changes[n].record, built[n].stat().st_ino) for n in built})
            self._swap(built, {name: changes[name].record for name in built})
        self.records |= {name: change.record for name, change in changes.items()}
        self._write({})

    def _swap(self, built: dict[str, Path], records: Mapping[str, Record]) -> None:
        store = self._store
        aside = {
            name: _place_aside(store, name)
            for name, record in records.items()
            if is_in_the_way(store, name, self.records.get(name), record.strategy)
        }
        linked = [name for name, record in records.items() if record.strategy == LINK]
        for name in linked:
            built[name] = _shelve(store, name, built[name], records[name].current.sha256)
        sync_filesystem(store.root)
        for model in built.values():
            _freshen(model)
        for name in (name for name in built if name not in linked):
            _replace_directory(store, name, built[name], self.records.get(name), aside.get(name))
        targets = {name: Path(os.path.relpath(built[name], store.state)) for name in linked}
        store.entries.switch(self._kept_links() | targets, aside)
        sync_directory(store.repository)
        for name, place in aside.items():
            log.warning("%s was in the way, and is now %s.", store.repository / name, place)

    def _kept_links(self) -> dict[str, Path]:
        entries = self._store.entries
        return {name: target for name, target in entries.targets().items() if entries.owns(name)}

    def withdraw(self, name: str) -> None:
        store, entry = self._store, self._store.repository / name
        record = self.records.pop(name)
        if entry.exists() and not entry.is_symlink() and not store.is_foreign(name, record):
            _shelve(store, name, entry, record.current.sha256)
        store.entries.switch({n: found for n, found in self._kept_links().items() if n != name})
        self._write({})


@contextmanager
def publishing(store: ModelStore) -> Iterator[Publisher]:
    """Use it inside `ModelStore.working_on`."""
    with store.lock(store.state / "lock"):
        yield Publisher(store)
        keep_reserve(store)
    # Snapshots are kept beside the assembled directory, which may be a link or behind one.
    for directory in {store.repository, store.repository.resolve()}:
        Snapshots(Shelf(directory)).follow()
