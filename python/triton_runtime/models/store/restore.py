"""Publishing again what the store already has: a rollback, or a repair."""

from collections.abc import Mapping
from pathlib import Path

from triton_runtime.base.errors import Error, Problems
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.publish import Publication, Publisher
from triton_runtime.models.store.records import Record


def restore(
    store: ModelStore, publisher: Publisher, records: Mapping[str, Record], scratch: Path
) -> list[str]:
    """Make these records true, and return the names whose directories had to be built."""
    changes, problems = {}, Problems()
    for name, record in records.items():
        changes[name] = Publication(record)
        published = publisher.records[name].current.sha256
        if published == record.current.sha256 and store.is_whole(name, record):
            continue
        manifest = store.manifest(record.current.sha256)
        lost = [path for path, found in manifest.files.items() if not store.blobs.has(found.sha256)]
        for path in lost:
            problems.add(f"the store's copy of {name}/{path} is damaged.")
        if not lost:
            store.blobs.remove_tree(scratch / name)
            store.blobs.build(manifest, scratch / name)
            changes[name] = Publication(record, scratch / name)
    try:
        problems.raise_any()
    except Error as error:
        raise Error(f"{error} Fetch the model again with triton-runtime models add.") from None
    publisher.apply(changes)
    return [name for name, change in changes.items() if change.built]
