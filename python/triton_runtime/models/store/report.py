"""What the store has published."""

from collections.abc import Iterable

from triton_runtime.base.files import size_text
from triton_runtime.base.text import Json, table
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.records import Record


def _state(store: ModelStore, name: str, record: Record) -> str:
    if store.is_foreign(name, record):
        return "replaced"
    if not store.has_entry(name):
        return "missing"
    return "held" if record.is_held else "published"


def summary(store: ModelStore, name: str, record: Record) -> Json:
    current = record.current
    return {
        "name": name,
        "state": _state(store, name, record),
        "sha256": current.sha256,
        "size": store.manifest(current.sha256).size,
        "source": current.origin.source,
        "url": current.origin.url,
        "commit": current.origin.commit,
        "recipe": current.recipe and current.recipe.fields(),
        "published_at": current.published_at,
        "earlier": [generation.sha256 for generation in reversed(record.generations[:-1])],
    }


def as_table(found: Iterable[Json]) -> str:
    rows = [
        (m["name"], m["state"], m["sha256"][:12], size_text(m["size"]), m["url"]) for m in found
    ]
    return table([("NAME", "STATE", "HASH", "SIZE", "SOURCE"), *rows])
