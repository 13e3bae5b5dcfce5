"""The model store, as one repository sees it. docs/store.md has its layout."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from triton_runtime.base.errors import UNWRITABLE, Error, did_you_mean
from triton_runtime.base.files import locked, require_plain_name
from triton_runtime.base.formats import Format
from triton_runtime.base.walk import with_steps
from triton_runtime.models.store.blobs import Blobs
from triton_runtime.models.store.digests import Digests
from triton_runtime.models.store.entries import Entries
from triton_runtime.models.store.manifest import Manifest, is_measured
from triton_runtime.models.store.records import Ledger, Record
from triton_runtime.settings import Publishing

LEDGER = "models.json"
# Each source of `run` has a repository here, so that none replaces a model of the same name.
RUN_REPOSITORIES = "run"
MANIFEST_FORMAT = Format(1)


class ModelStore:
    def __init__(self, root: Path, repository: Path, settings: Publishing) -> None:
        self.root, self.repository, self.settings = root, repository, settings
        self.published = root / ".published"
        self.staging = root / ".staging"
        self.set_aside = root / ".set-aside"
        self.internal = root / ".store"
        self.manifests = self.internal / "manifests"
        self.repositories = self.internal / "repositories"
        self.digests = Digests(self.internal / "digests.json")
        self.blobs = Blobs(self.internal / "files", self.digests)
        # By the way from one to the other, so that a volume with both can be mounted anywhere.
        way = os.path.relpath(repository.resolve(), root.resolve())
        self.state = self.repositories / hashlib.sha256(os.fsencode(way)).hexdigest()[:12]
        self.entries = Entries(repository, self.state)

    def for_repository(self, repository: Path) -> "ModelStore":
        """Return the same store, as another repository sees it."""
        return ModelStore(self.root, repository, self.settings)

    @property
    def is_for_run(self) -> bool:
        """Whether the repository is one in which `run` or a director keeps a source."""
        return self.repository.resolve().parent == (self.root / RUN_REPOSITORIES).resolve()

    def has_entry(self, name: str) -> bool:
        return (self.repository / name).exists()

    def ledger(self) -> Ledger:
        return Ledger.read(self.state / LEDGER)

    def records(self) -> dict[str, Record]:
        ledger = self.ledger()
        return {**ledger.records, **ledger.arrived(self.repository)}

    def record_of(self, name: str, records: Mapping[str, Record]) -> Record:
        if name not in records:
            hint = did_you_mean(name, records) or (
                " Check TRITON_MODEL_REPOSITORY and TRITON_MODEL_STATE_DIR, or add it."
            )
            raise Error(f"the model store has published no {name!r} in {self.repository}.{hint}")
        return records[name]

    def manifest_file(self, sha256: str) -> Path:
        return self.manifests / f"{sha256}.json"

    def manifest(self, sha256: str) -> Manifest:
        path = self.manifest_file(sha256)
        with suppress(FileNotFoundError, KeyError, TypeError):
            manifest = Manifest.from_entries(MANIFEST_FORMAT.read(path)["entries"])
            if manifest.sha256 == sha256:
                return manifest
        raise Error(f"{path} is missing or damaged. Add the model again.")

    def has_manifest(self, sha256: str) -> bool:
        return self.manifest_file(sha256).exists()

    def as_kept(self, manifest: Manifest) -> Manifest:
        """Return the manifest that is stored under this hash, with its own reference answers."""
        if any(map(is_measured, manifest.files)) and self.has_manifest(manifest.sha256):
            kept = self.manifest(manifest.sha256)
            if all(self.blobs.has(file.sha256) for file in kept.files.values()):
                return kept
        return manifest

    def keep(self, manifest: Manifest) -> None:
        MANIFEST_FORMAT.write(self.manifest_file(manifest.sha256), {"entries": manifest.entries()})

    def is_foreign(self, name: str, record: Record | None) -> bool:
        """Whether the repository has something of this name that we did not put there."""
        entry = self.repository / name
        if entry.is_symlink() or not entry.exists():
            return entry.is_symlink() and not self.entries.owns(name)
        # A directory is ours while it shares a file with the store, which a copy never does.
        with suppress(Error):
            for path, found in self.manifest(record.current.sha256).files.items() if record else ():
                with suppress(OSError):
                    if (entry / path).samefile(self.blobs.path(found.sha256)):
                        return False
        return True

    def stored(self) -> dict[str, Record]:
        """The records of the models that nothing else has replaced."""
        return {name: r for name, r in self.records().items() if not self.is_foreign(name, r)}

    def hub_names(self) -> dict[str, str]:
        """The name that each model from the Hub has here, by its id."""
        origins = {name: record.origin for name, record in self.records().items()}
        return {one.identity: name for name, one in origins.items() if one.is_on_hub}

    def damage(self, name: str, record: Record) -> list[tuple[Path, str]]:
        """What differs from the record, judging by sizes, times and inodes where it can."""
        manifest = self.manifest(record.current.sha256)
        return list(manifest.differences(self.repository / name, self.digests.of))

    def is_whole(self, name: str, record: Record) -> bool:
        try:
            return not self.damage(name, record)
        except Error:
            return False

    def with_steps(self, name: str, records: Mapping[str, Record]) -> list[str]:
        """The stored ones among a model's steps, theirs before them, and then the model."""

        def steps_of(model: str) -> Iterator[str]:
            return filter(records.__contains__, self.manifest(records[model].current.sha256).steps)

        return with_steps([name], steps_of)

    def lock(self, path: Path, shared: bool = False) -> ExitStack:
        held = ExitStack()
        held.enter_context(locked(path, self.settings.lock_timeout, shared))
        return held

    def lock_all(self, shared: bool = False) -> ExitStack:
        """Every writer shares this lock, and the garbage collector takes it alone."""
        try:
            return self.lock(self.internal / "lock", shared)
        except OSError as error:
            if error.errno not in UNWRITABLE:
                raise
            raise Error(
                f"the model store {self.root} cannot be written: {error.strerror}. Set "
                "TRITON_MODEL_STATE_DIR, or else XDG_DATA_HOME, to a directory that can."
            ) from None

    @contextmanager
    def working_on(self, name: str) -> Iterator[Path]:
        """Lock a model, and yield an empty directory on the store's file system."""
        require_plain_name(name, f"the model {name!r}")
        if self.root.resolve().is_relative_to(self.repository.resolve()):
            raise Error(
                f"the model store {self.root} is inside the repository, where Triton would take "
                "it for models. Set TRITON_MODEL_STATE_DIR to a directory outside it."
            )
        with self.lock_all(shared=True), self.lock(self.internal / f"locks/{name}"):
            self.repository.mkdir(parents=True, exist_ok=True)
            self.blobs.directory.mkdir(exist_ok=True)
            self.staging.mkdir(0o700, exist_ok=True)
            scratch = self.staging / name / "repository"
            self.blobs.remove_tree(scratch)
            scratch.mkdir(parents=True)
            try:
                yield scratch
            finally:
                # The outcome is settled by now, and the next run repeats whatever fails here.
                with suppress(OSError):
                    self.blobs.remove_tree(scratch)
                    self.digests.save()
                    if not any(scratch.parent.iterdir()):
                        scratch.parent.rmdir()
