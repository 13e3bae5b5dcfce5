"""Changes that need no source: repairing a model, rolling it back, releasing and removing it."""

import logging
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import size_text
from triton_runtime.base.walk import with_steps
from triton_runtime.models.store import room
from triton_runtime.models.store.collect import collect
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.publish import Publication, Publisher, publishing
from triton_runtime.models.store.records import Generation, Record

log = logging.getLogger(__name__)


def restore(
    store: ModelStore, publisher: Publisher, records: Mapping[str, Record], scratch: Path
) -> None:
    """Make these records true, from the files that the store has."""
    changes, faults = {}, []
    for name, record in records.items():
        changes[name] = Publication(record)
        published = publisher.records[name].current.sha256
        if published == record.current.sha256 and store.is_whole(name, record):
            continue
        manifest = store.manifest(record.current.sha256)
        lost = [path for path, found in manifest.files.items() if not store.blobs.has(found.sha256)]
        faults += [f"the store's copy of {name}/{path} is damaged." for path in lost]
        if not lost:
            store.blobs.remove_tree(scratch / name)
            store.blobs.build(manifest, scratch / name)
            changes[name] = Publication(record, scratch / name)
    if faults:
        raise Error("\n".join(faults) + " Fetch the model again with triton-runtime models add.")
    publisher.apply(changes)


def _step_at(step: Record, sha256: str, ensemble: Generation) -> Record:
    hashes = [generation.sha256 for generation in step.generations]
    if sha256 in hashes:
        kept = len(hashes) - hashes[::-1].index(sha256)
        return replace(step, generations=step.generations[:kept])
    # Its own history was collected, and the ensemble's kept its files.
    origin = replace(step.origin, commit=ensemble.origin.commit)
    return replace(step, generations=(replace(ensemble, sha256=sha256, origin=origin),))


def _held(
    store: ModelStore, name: str, record: Record, records: Mapping[str, Record]
) -> dict[str, Record]:
    """The model and the steps that it was published with, steps first."""
    held = {name: record}

    def steps_of(model: str) -> Iterator[str]:
        ensemble = held[model].current
        for step, sha256 in store.manifest(ensemble.sha256).steps.items():
            if step in records and store.has_manifest(sha256):
                held.setdefault(step, _step_at(records[step], sha256, ensemble))
                yield step

    return {model: replace(held[model], is_held=True) for model in with_steps([name], steps_of)}


def roll_back(store: ModelStore, name: str) -> None:
    store.record_of(name, store.records())
    with (
        room.for_change(store, f"{name} is not rolled back"),
        store.working_on(name) as scratch,
        publishing(store) as publisher,
    ):
        record = store.record_of(name, publisher.records)
        # A rollback that was cut short after its swap is finished, and not repeated.
        is_unfinished = record.is_held and name in store.ledger().arrived(store.repository)
        if not is_unfinished:
            if len(record.generations) == 1:
                raise Error(f"{name} has no earlier content. Add the revision that you want.")
            record = replace(record, generations=record.generations[:-1])
        restore(store, publisher, _held(store, name, record, store.stored()), scratch)
    until = "you start run with --update" if store.is_for_run else "you add or release it"
    log.info("%s is rolled back, and held until %s.", name, until)


def release(store: ModelStore, name: str) -> None:
    store.record_of(name, store.records())
    unchanged = f"{name} is not released"
    with room.for_change(store, unchanged), store.working_on(name), publishing(store) as publisher:
        records = publisher.records
        store.record_of(name, records)
        held = [member for member in store.with_steps(name, records) if records[member].is_held]
        publisher.apply({m: Publication(replace(records[m], is_held=False)) for m in held})
    if not held:
        log.info("%s was not held.", name)
    elif store.is_for_run:
        log.info("%s is released. To update it, start run with --update.", name)
    else:
        log.info("%s follows its source again.", name)


def _withdraw(store: ModelStore, name: str, marker: Path | None) -> None:
    with store.working_on(name), publishing(store) as publisher:
        store.record_of(name, publisher.records)
        for other, record in publisher.records.items():
            if other != name and name in store.manifest(record.current.sha256).steps:
                raise Error(f"{name} is a step of {other}. Remove that first.")
        if marker:
            marker.unlink(missing_ok=True)
        publisher.withdraw(name)


def remove(store: ModelStore, name: str, marker: Path | None = None) -> None:
    """Take a model out of its repository, and forget its history.

    `marker` is a file that says the model is there. It is deleted first, unless the removal is
    refused. On a disk that is nearly full this also frees the files, and keeps others' history.
    """
    store.record_of(name, store.records())
    with room.for_change(store, f"{name} is not removed") as is_short:
        _withdraw(store, name, marker)
        if is_short:
            log.info("%s is removed, which freed %s.", name, size_text(collect(store, sys.maxsize)))
        else:
            log.info("%s is removed. triton-runtime models gc frees its files.", name)
