"""Hashing the store's files again, to find those that are damaged."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import hash_file, stamp
from triton_runtime.base.text import Json
from triton_runtime.base.walk import with_steps
from triton_runtime.models.store.inventory import StoredModel, read_inventory
from triton_runtime.models.store.manifest import Manifest
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.records import Generation

HASHING_THREADS = 8


@dataclass(frozen=True)
class Damage:
    path: Path
    problem: str
    model: StoredModel | None = None
    """None for a file that belongs to no model."""
    generation: Generation | None = None
    file: str | None = None
    """The file's path in the model, given when `path` is the store's own copy."""

    @property
    def is_earlier(self) -> bool:
        return self.model is not None and self.generation != self.model.record.current

    def fields(self) -> Json:
        return {
            "model": self.model.name if self.model else None,
            "path": self.path,
            "problem": self.problem,
            "repository": self.model.repository if self.model else None,
            "sha256": self.generation.sha256 if self.generation else None,
        }

    def __str__(self) -> str:
        line = f"{self.path}: {self.problem}"
        if not (self.model and self.generation and self.file):
            return line
        kind = "earlier generation" if self.is_earlier else "generation"
        owner = f"the {kind} {self.generation.sha256[:12]} of {self.model.name}"
        return f"{line}. It is {self.file} in {owner}, in {self.model.repository}"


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

    def problem(self, blob: Path) -> str | None:
        """Return what is wrong with a file that is named by its hash."""
        try:
            return None if self(blob) == blob.name else "changed"
        except FileNotFoundError:
            return "missing"
        except OSError:
            return "unreadable"


def _named(store: ModelStore, models: list[StoredModel], names: Sequence[str]) -> list[StoredModel]:
    """Return the models with these names in any repository, and their steps."""
    for name in names:
        store.record_of(name, {model.name: model.record for model in models})
    chosen = {(model.ledger, model.name) for model in models if model.name in names}
    for ledger, name in list(chosen):
        records = {model.name: model.record for model in models if model.ledger == ledger}
        with suppress(Error):  # A damaged manifest is reported with its model.
            chosen |= {(ledger, step) for step in store.with_steps(name, records)}
    return [model for model in models if (model.ledger, model.name) in chosen]


def files_of(store: ModelStore, manifest: Manifest, has_steps: bool) -> dict[str, Path]:
    """Return the store's copy of each file, by its path in the model."""
    manifests = {"": manifest}

    def steps_of(name: str) -> Iterator[str]:
        for step, sha256 in manifests[name].steps.items():
            with suppress(Error):
                manifests.setdefault(step, store.manifest(sha256))
                yield step

    return {
        f"{name}/{path}".lstrip("/"): store.blobs.path(content.sha256)
        for name in (with_steps([""], steps_of) if has_steps else [""])
        for path, content in manifests[name].files.items()
    }


def _damage(store: ModelStore, model: StoredModel, rehash: _Rehasher) -> Iterator[Damage]:
    """Yield a model's damage. A file that several generations share is named for the newest."""
    root = model.repository / model.name
    seen: set[Path | None] = set()
    for generation in reversed(model.record.generations):
        is_current = generation is model.record.current
        try:
            manifest = store.manifest(generation.sha256)
        except (Error, OSError):
            yield Damage(store.manifest_file(generation.sha256), "unreadable", model, generation)
            continue
        # Only a rollback takes the steps from an ensemble's own manifest.
        files = files_of(store, manifest, has_steps=not is_current)
        rehash.read_ahead(blob for blob in files.values() if blob not in seen)
        if is_current and model.is_published:
            for path, problem in manifest.differences(root, rehash):
                seen.add(files.get(str(path.relative_to(root))))
                yield Damage(path, problem, model, generation)
        for name, blob in files.items():
            if blob not in seen and (fault := rehash.problem(blob)):
                yield Damage(blob, fault, model, generation, name)
            seen.add(blob)


def _stray_damage(store: ModelStore, found: list[Damage], rehash: _Rehasher) -> Iterator[Damage]:
    """Yield the damage to files that only a running server or a later download would use."""
    named = {damage.path for damage in found}
    for damage in found:
        with suppress(Error, OSError):
            if damage.generation:
                manifest = store.manifest(damage.generation.sha256)
                named.update(files_of(store, manifest, has_steps=False).values())
    blobs = sorted(blob for blob in store.blobs if blob not in named and blob.name[0] != ".")
    rehash.read_ahead(blobs)
    for blob in blobs:
        if (problem := rehash.problem(blob)) and problem != "missing":  # gc may be at work.
            yield Damage(blob, problem)


def verify(store: ModelStore, names: Sequence[str]) -> tuple[list[str], list[Damage]]:
    """Return the models that were checked, and the damage. With no names, it checks every file.

    It takes no lock, so that it can run beside anything. It looks again if a model was updated.
    """
    rehash = _Rehasher(store)
    while True:
        inventory = read_inventory(store)
        models = inventory.models
        chosen = _named(store, models, names) if names else models
        damage = [found for model in chosen for found in _damage(store, model, rehash)]
        if not names:
            unreadable = [Damage(path, "unreadable") for path in inventory.unreadable_ledgers]
            damage += [*unreadable, *_stray_damage(store, damage, rehash)]
        if not damage or read_inventory(store).models == models:
            with suppress(OSError):
                store.digests.save()
            return sorted({model.name for model in chosen}), damage


def verdict(checked: Sequence[str], damage: Sequence[Damage], fix: str) -> str:
    outcome = f"{len(damage)} damaged. {fix}" if damage else "no damage."
    last = f"Verified {len(checked)} model{'s' * (len(checked) != 1)}: {outcome}"
    return "\n".join([*map(str, damage), last])
