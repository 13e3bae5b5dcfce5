"""What the store has published, and whether it is still whole."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import hash_file, size_text, stamp
from triton_runtime.base.text import Json, table
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.records import Record

HASHING_THREADS = 8


def _state(store: ModelStore, name: str, record: Record) -> str:
    if store.is_foreign(name, record):
        return "replaced"
    if not (store.repository / name).exists():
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


@dataclass(frozen=True)
class Damage:
    model: str
    path: Path
    problem: str


class _Rehasher:
    """Reads each file once, however many models share it."""

    def __init__(self, store: ModelStore) -> None:
        self._store = store
        self._found: dict[str, str] = {}

    def __call__(self, path: Path) -> str:
        if (key := stamp(path.stat())) not in self._found:
            self._found[key] = hash_file(path)
        # The resolver trusts what is remembered, so it must hear of damage that left no trace.
        if self._store.digests.get(key):
            self._store.digests.set(key, self._found[key])
        return self._found[key]

    def read_ahead(self, paths: Iterable[Path]) -> None:
        with ThreadPoolExecutor(HASHING_THREADS) as pool:
            for path in filter(Path.is_file, paths):
                pool.submit(self, path)


def _damage(store: ModelStore, name: str, record: Record, rehash: _Rehasher) -> list[Damage]:
    root = store.repository / name
    try:
        manifest = store.manifest(record.current.sha256)
    except Error:
        return [Damage(name, store.manifest_file(record.current.sha256), "unreadable")]
    rehash.read_ahead(root / path for path in manifest.files)
    return [Damage(name, *found) for found in manifest.differences(root, rehash)]


def verify(store: ModelStore, names: Sequence[str]) -> tuple[list[str], list[Damage]]:
    """The models that were checked, which are all of them by default, and their damage.

    It takes no lock, so that it can run beside anything. It looks again if a model was updated.
    """
    rehash = _Rehasher(store)
    while True:
        records = store.records()
        chosen = {name: store.record_of(name, records) for name in names} or records
        with suppress(Error):
            chosen = {m: records[m] for name in chosen for m in store.with_steps(name, records)}
        damage = [found for name in chosen for found in _damage(store, name, chosen[name], rehash)]
        if not damage or store.records() == records:
            with suppress(OSError):
                store.digests.save()
            return sorted(chosen), damage


def verdict(checked: Sequence[str], damage: Sequence[Damage]) -> str:
    outcome = f"{len(damage)} damaged. Resolve or add again to repair" if damage else "no damage"
    last = f"Verified {len(checked)} model{'s' * (len(checked) != 1)}: {outcome}."
    return "\n".join([*(f"{found.path}: {found.problem}" for found in damage), last])
