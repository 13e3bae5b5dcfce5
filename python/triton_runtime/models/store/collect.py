"""Removing from the store what nothing needs. It serves every repository that uses the store."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from triton_runtime.base.files import stamp
from triton_runtime.base.walk import with_steps
from triton_runtime.models.store import in_use, room
from triton_runtime.models.store.manifest import Manifest
from triton_runtime.models.store.models import LEDGER, ModelStore
from triton_runtime.models.store.records import Ledger

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Garbage:
    ledgers: dict[Path, Ledger]
    """Those with history to drop, without it."""
    generations: list[Path]
    others: list[Path]
    """In the order in which it is safe to remove them."""
    size: int


def _shortened(ledger: Ledger, keep: int) -> Ledger:
    records = {
        name: replace(record, generations=record.generations[-keep - 1 :])
        for name, record in ledger.records.items()
    }
    return replace(ledger, records=records)


def _manifests(store: ModelStore, hashes: Iterable[str]) -> dict[str, Manifest]:
    """With those of their steps."""
    read = cache(store.manifest)
    found = with_steps(
        filter(store.has_manifest, hashes),
        lambda sha256: filter(store.has_manifest, read(sha256).steps.values()),
    )
    return {sha256: read(sha256) for sha256 in found}


def _files(roots: Iterable[Path]) -> Iterator[Path]:
    for root in roots:
        yield from [root] if root.is_file() else ()
        for directory, _, names in os.walk(root):
            yield from (Path(directory, name) for name in names)


def _find_garbage(store: ModelStore, keep: int) -> Garbage:
    ledgers = {path: Ledger.read(path) for path in store.repositories.glob(f"*/{LEDGER}")}
    shortened = {path: _shortened(ledger, keep) for path, ledger in ledgers.items()}
    records = [
        record
        for ledger in shortened.values()
        for record in (*ledger.records.values(), *(p.record for p in ledger.pending.values()))
    ]
    linked = {link.resolve() for link in store.repositories.glob("*/current/*")}
    hashes = {path: path.name.partition(".")[0] for path in store.published.glob("*/*")}
    leased = in_use.leased(store)
    live = {path for path in hashes if hashes[path] in leased or path.resolve() in linked}
    if live != hashes.keys():
        live |= in_use.open_generations(store) & hashes.keys()
    recorded = {generation.sha256 for record in records for generation in record.generations}
    manifests = _manifests(store, recorded | leased | {hashes[path] for path in live})
    needed = {found.sha256 for manifest in manifests.values() for found in manifest.files.values()}

    blobs = [path for path in store.blobs if path.name not in needed]
    leftovers = sorted(store.staging.glob("*"))
    drafts = [*store.internal.glob(".draft-*"), *store.repositories.glob("*/.draft-*")]
    unused = [path for path in store.manifests.glob("*") if path.stem not in manifests]
    unshared = [path for path in _files(leftovers) if path.lstat().st_nlink == 1]
    return Garbage(
        {path: ledger for path, ledger in shortened.items() if ledger != ledgers[path]},
        sorted(hashes.keys() - live),
        [*leftovers, *drafts, *unused, *blobs],
        sum(path.lstat().st_size for path in (*blobs, *unshared)),
    )


def _is_ours(store: ModelStore, file: Path) -> bool:
    if "__pycache__" in file.parts:
        return True
    return not file.is_symlink() and file.is_file() and store.blobs.has(store.digests.of(file))


def _remove_generation(store: ModelStore, root: Path) -> None:
    """What someone has added or edited stays."""
    if root.is_symlink():
        root.unlink()
        return
    for file in list(_files([root])):
        if _is_ours(store, file):
            store.blobs.unlink(file)
    for directory, _, _ in os.walk(root, topdown=False):
        with suppress(OSError):
            Path(directory).rmdir()
    if root.exists():
        log.warning("%s holds changed or added files. Remove it when you don't need them.", root)


def _write_ledgers(garbage: Garbage) -> None:
    for path, ledger in garbage.ledgers.items():
        ledger.write(path)


def _remove_files(store: ModelStore, garbage: Garbage) -> None:
    for generation in garbage.generations:
        _remove_generation(store, generation)
    for path in garbage.others:
        store.blobs.remove_tree(path)


def _remove(store: ModelStore, garbage: Garbage) -> None:
    """History is forgotten before its files go, unless only their going makes room for that."""
    room.release_reserve(store)
    try:
        _write_ledgers(garbage)
    except OSError as error:
        if error.errno not in room.FULL:
            raise
        _remove_files(store, garbage)
        _write_ledgers(garbage)
    else:
        _remove_files(store, garbage)
    stamps = {path.name: stamp(path.stat()) for path in store.blobs}
    for key, sha256 in store.digests.items():
        is_kept = sha256 in stamps or store.has_manifest(sha256)
        if not is_kept or (key.startswith("file:") and key != stamps.get(sha256)):
            store.digests.set(key, None)
    with suppress(OSError):  # It is only a cache.
        store.digests.save()
    room.keep_reserve(store)


def collect(store: ModelStore, keep: int, dry_run: bool = False) -> int:
    """Return the bytes freed. `keep` earlier generations of each model stay, for rollbacks."""
    if not store.internal.is_dir():
        return 0
    with store.lock_all():
        garbage = _find_garbage(store, keep)
        if not dry_run:
            _remove(store, garbage)
    return garbage.size
