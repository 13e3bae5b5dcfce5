"""Repairing what `verify` has found, with the very content that the store had."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from triton_runtime.base.errors import Error, describe
from triton_runtime.models.add.accept import Judge
from triton_runtime.models.add.install import Installer, Wanted
from triton_runtime.models.store.history import restore
from triton_runtime.models.store.inventory import StoredModel
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.publish import publishing
from triton_runtime.models.store.records import Choices, Generation, Ledger
from triton_runtime.models.store.verify import Damage, files_of
from triton_runtime.settings import Network

log = logging.getLogger(__name__)


def _is_whole(store: ModelStore, generation: Generation, has_steps: bool) -> bool:
    try:
        files = files_of(store, store.manifest(generation.sha256), has_steps)
    except Error:
        return False
    return all(store.blobs.has(blob.name) for blob in files.values())


def _fetch_again(
    store: ModelStore, name: str, old: Generation, scratch: Path, judge: Judge, network: Network
) -> None:
    """Download the files of a generation that the store lacks, and keep it if its hash matches."""
    origin = replace(old.origin, revision=old.origin.commit or old.origin.revision)
    choices = old.recipe.choices if old.recipe else Choices()
    wanted = Wanted(name, origin, choices=choices, is_pinned=True)
    manifests = Installer(wanted, store, scratch, network).fetch(judge)
    if manifests[name].sha256 == old.sha256:
        store.keep(manifests[name])


def _forget(store: ModelStore, model: StoredModel, lost: Sequence[Generation]) -> None:
    """Drop earlier generations, so that a rollback goes past them."""
    with store.lock(model.ledger.with_name("lock")):
        ledger = Ledger.read(model.ledger)
        if record := ledger.records.get(model.name):
            kept = [one for one in record.generations[:-1] if one not in lost]
            record = replace(record, generations=(*kept, record.current))
            replace(ledger, records={**ledger.records, model.name: record}).write(model.ledger)
    for generation in lost:
        with suppress(Error):
            for blob in files_of(store, store.manifest(generation.sha256), True).values():
                if not store.blobs.has(blob.name):
                    blob.unlink(missing_ok=True)
        cause = f"{generation.origin.url} no longer has its generation {generation.sha256[:12]}"
        log.warning("%s: %s, so a rollback cannot return to that.", model.name, cause)


def _repair_model(store: ModelStore, model: StoredModel, judge: Judge, network: Network) -> None:
    name, current, lost = model.name, model.record.current, []
    # One that is not in reach has only files in the store, so the command's own will do.
    own = store.for_repository(model.repository) if model.is_published else store
    with own.working_on(name) as scratch:
        for generation in reversed(model.record.generations):
            is_earlier = generation is not current
            if _is_whole(own, generation, is_earlier):
                continue
            try:
                _fetch_again(own, name, generation, scratch, judge, network)
            except (Error, OSError) as error:
                log.warning("%s: %s", name, " ".join(describe(error)))
                continue  # The source may be back tomorrow, so nothing is forgotten.
            if is_earlier and not _is_whole(own, generation, is_earlier):
                lost.append(generation)
        if lost:
            _forget(own, model, lost)
        if model.is_published and name in own.stored() and _is_whole(own, current, False):
            with publishing(own) as publisher:
                restore(own, publisher, {name: publisher.records[name]}, scratch)


def repair(store: ModelStore, damage: Sequence[Damage], judge: Judge, network: Network) -> None:
    """Repair what can be repaired, and warn of the rest."""
    models = {(one.model.ledger, one.model.name): one.model for one in damage if one.model}
    for model in models.values():
        store.digests.reread()
        try:
            _repair_model(store, model, judge, network)
        except (Error, OSError) as error:
            log.warning("%s: %s", model.name, " ".join(describe(error)))
    strays = [one.path for one in damage if not one.model]
    for blob in (path for path in strays if path.parent == store.blobs.directory):
        with store.lock_all():
            if not store.blobs.has(blob.name):
                blob.unlink(missing_ok=True)


def what_remains(damage: Sequence[Damage]) -> str:
    """Return the fixes for damage that `repair` has left."""
    fixes = []
    for one in damage:
        if one.model is None:
            fixes.append(f"Restore {one.path}, or remove it and add its repository's models again.")
        elif one.is_earlier:
            fixes.append("Try again when the source answers, or give up rollbacks: gc --keep 0.")
        else:
            command = f"triton-runtime models add {one.model.name} SOURCE"
            fixes.append(f"Run {command} with TRITON_MODEL_REPOSITORY={one.model.repository}.")
    return " ".join(dict.fromkeys(fixes))
