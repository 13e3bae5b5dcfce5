"""The repository that the instances read, with the last good content of each model.

    STATE/repository/NAME -> STATE/generations/NAME/GENERATION

A link leads to the last good generation, except while newer content is being tried.
"""

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import locked, names_in
from triton_runtime.base.formats import Format
from triton_runtime.base.watching import ChangeDetector, stamps_of
from triton_runtime.deployment import Deployment
from triton_runtime.models.store.entries import Entries
from triton_runtime.models.store.shelf import Tree, create_generation, prune_generations
from triton_runtime.server.model_set.snapshot import edition

FORMAT = Format(1)
STAGING = "staging"


@dataclass(frozen=True)
class Published:
    """One generation of a model."""

    generation: str
    fingerprint: str
    is_snapshot: bool
    """Whether it has copies. A model that is not loaded has only links to its source."""
    place: str
    source: str
    hub_id: str | None = None
    large_files: Mapping[str, str] = field(default_factory=dict)
    """The edition of each file that was too large to copy, by its path in the model."""


class ServedRepository:
    def __init__(self, deployment: Deployment) -> None:
        self._state, self.directory = deployment.state, deployment.served_repository
        self._generations, self._index = (
            self._state / "generations",
            self._state / "repository.json",
        )
        self._links = Entries(self.directory, self._state / "links")
        self._changes = ChangeDetector(lambda: stamps_of([self._index]), starts_changed=True)
        self._records: dict[str, Published] = {}
        self._places: dict[str, str] = {}

    @property
    def records(self) -> Mapping[str, Published]:
        """The last good generation of each model. Another process may have changed them."""
        if self._changes.has_changed():
            self._records = self._read()
        return self._records

    def _read(self) -> dict[str, Published]:
        try:
            found = FORMAT.read(self._index)["models"] if self._index.exists() else {}
            return {name: Published(**fields) for name, fields in found.items()}
        except (KeyError, TypeError, AttributeError):
            raise Error(f"{self._index} is damaged. Remove it, and start again.") from None

    def path_of(self, name: str, record: Published) -> Path:
        return self._generations.absolute() / name / record.generation

    def has(self, name: str, fingerprint: str) -> bool:
        """Return whether this is the model's last good content, and nobody has removed it."""
        record = self.records.get(name)
        if record is None or record.fingerprint != fingerprint:
            return False
        return self.path_of(name, record).is_dir() and (self.directory / name).is_dir()

    def is_intact(self, name: str) -> bool:
        """Return whether none of a snapshot's large files has been overwritten in place."""
        record = self.records[name]
        root = self.path_of(name, record)
        with suppress(OSError):
            files = record.large_files.items()
            return all(edition((root / inner).stat()) == known for inner, known in files)
        return False

    def build(self, name: str, tree: Tree) -> str:
        """Make a generation that nothing leads to yet, and return its name."""
        return create_generation(self._generations / name, tree).name

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold this around the methods below. The instances of a director may write too."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with locked(self._state / "repository.lock"):
            self._records = self._read()
            yield

    def point(self, targets: Mapping[str, Path | None]) -> None:
        """Change what Triton finds under these names. None removes a name."""
        wanted = {**self._links.targets(), **targets}
        self._links.switch({name: target for name, target in wanted.items() if target})

    def record(self, changes: Mapping[str, Published | None]) -> None:
        """Note the last good generation of these models, or with None forget a model."""
        records = {name: one for name, one in {**self._records, **changes}.items() if one}
        if records != self._records or not self._index.exists():
            FORMAT.write(self._index, {"models": {n: asdict(one) for n, one in records.items()}})
            self._records = records

    def publish(self, changes: Mapping[str, Published | None]) -> None:
        """Make these the last good generations, and have Triton find them."""
        paths = {name: self.path_of(name, one) if one else None for name, one in changes.items()}
        self.point(paths)
        self.record(changes)

    def revert(self, name: str) -> None:
        """Have Triton find a model's last good generation again."""
        self.publish({name: self._records.get(name)})

    def mend_links(self) -> None:
        """Revert each model whose directory has gone, as a dangling link fails Triton's index."""
        if gone := [name for name in self.records if not (self.directory / name).exists()]:
            with suppress(OSError), self.lock():
                for name in gone:
                    self.revert(name)

    def leads_to_last_good(self, name: str) -> bool:
        record = self.records.get(name)
        return record is None or self._links.target(name) == self.path_of(name, record)

    def prune(self, busy: Collection[str], in_use: Collection[Path]) -> None:
        """Remove the generations that nothing needs, except those of the `busy` models."""
        targets = self._links.targets()
        for name in set(names_in(self._generations)).difference(busy):
            needed = [*in_use, *filter(None, [targets.get(name)])]
            kept = {path.name for path in needed}
            if name in self._records:
                kept.add(self._records[name].generation)
            prune_generations(self._generations / name, kept)
            if name not in self._records:
                with suppress(OSError):
                    (self._generations / name).rmdir()

    def note_place(self, name: str, place: str) -> None:
        """Say where a model is from, for the messages about one that is not published yet."""
        self._places[name] = place

    def shown(self, text: str) -> str:
        """Return the text with the user's own paths, in place of ours for the same files."""

        def place(found: re.Match[str]) -> str:
            with suppress(Error, OSError):
                if found[1] not in self._places and found[1] in self.records:
                    return self.records[found[1]].place
            return self._places.get(found[1], found[0])

        repositories = rf"{self.directory.name}|{STAGING}-\w+/models"
        return re.sub(
            rf"{re.escape(str(self._state))}/(?:{repositories})/([\w.-]*[\w-])", place, text
        )


class _UserPaths(logging.Filter):
    def __init__(self, repository: ServedRepository) -> None:
        super().__init__()
        self._repository = repository

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self._repository.shown(record.getMessage()), ()
        return True


@contextmanager
def showing_user_paths(repository: ServedRepository) -> Iterator[None]:
    """Have the log and the block's errors name the user's own files, and not our links to them."""
    for handler in logging.getLogger("triton_runtime").handlers:
        handler.addFilter(_UserPaths(repository))
    try:
        yield
    except Error as error:
        raise Error(repository.shown(str(error))) from None
