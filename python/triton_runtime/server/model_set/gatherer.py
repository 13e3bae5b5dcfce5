"""Getting the models of a source. What had to be fetched stays in the model store for next time."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import directories_in
from triton_runtime.deployment import INSTALLED, SourceSpec
from triton_runtime.models.add.accept import Judge
from triton_runtime.models.add.install import Installer, Wanted
from triton_runtime.models.add.preparing import require_backend
from triton_runtime.models.download.downloader import Downloader
from triton_runtime.models.recipes import plan, triton
from triton_runtime.models.recipes.layout import Layout, Tools
from triton_runtime.models.sources import Lister
from triton_runtime.models.sources.directory import LocalFile
from triton_runtime.models.sources.listing import SourceFile
from triton_runtime.models.store.in_use import take_lease
from triton_runtime.models.store.inventory import COMPLETE
from triton_runtime.models.store.manifest import hash_json
from triton_runtime.models.store.models import RUN_REPOSITORIES, ModelStore
from triton_runtime.models.store.origin import Origin
from triton_runtime.models.store.records import Choices
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import looks_like_model, read_repository
from triton_runtime.repository.rules.requirements import are_unmet
from triton_runtime.server.model_set.entries import Entry, NotStored, clash_text
from triton_runtime.server.model_set.local import content_of, content_of_layout
from triton_runtime.server.model_set.projects import expanded, with_own_files
from triton_runtime.server.model_set.sources import Source
from triton_runtime.settings import Network

Entries = dict[str, Entry]


def merged(parts: Iterable[Entries]) -> Entries:
    entries: Entries = {}
    for name, entry in (pair for part in parts for pair in part.items()):
        if entries.setdefault(name, entry) != entry:
            raise Error(clash_text(name))
    return entries


@dataclass(frozen=True)
class Gatherer:
    store: ModelStore
    judge: Judge
    network: Network
    choices: Choices
    """Those of the command, which apply where a source has none of its own."""
    installed: Callable[[], Path]
    """Gives the repository of the installed models."""
    bundled_names: Mapping[str, str] = field(default_factory=dict)
    """The installed name of each Hub model that came in a bundle, whose host may be offline."""
    updates: bool = False
    """Whether to ask the Hub and the buckets for newer content."""
    may_fetch: bool = True
    installs_requirements: bool = True

    def _choices_for(self, source: Source) -> Choices:
        if source.pin:
            return source.choices
        return replace(self.choices, **source.choices.given).for_new_model

    def _wanted(self, source: Source, names: Sequence[str], store: ModelStore) -> list[Wanted]:
        """Return the models to fetch from a source."""
        choices = self._choices_for(source)
        if source.pin and not choices.pooling:
            choices = replace(choices, pooling=source.pin.pooling)
        store.lock_all(shared=True).close()  # If it cannot be written, ask no source.
        # A repository gives all of its models, unless one is named.
        models = set(names or triton.models_in(Lister(self.network)(source.origin)))
        is_one = source.given_name or not models or "" in models
        held = {name for name, record in store.stored().items() if record.is_held}
        return [
            Wanted(
                name,
                source.origin,
                is_add=True,
                choices=choices,
                is_pinned=bool(source.pin),
                own_choices=source.own_choices,
            )
            for name in ([source.name] if is_one else sorted(models))
            if self.updates or name not in held  # One that has been rolled back stays so.
        ]

    def _fetch(self, source: Source, names: Sequence[str], store: ModelStore) -> None:
        for wanted in self._wanted(source, names, store):
            with store.working_on(wanted.name) as scratch:
                Installer(wanted, store, scratch, self.network).install(self.judge)
        (store.repository / COMPLETE).touch()

    def _store_of(self, source: Source, names: Sequence[str]) -> ModelStore:
        """Return the store with the repository in which this source's models are kept."""
        given = self._choices_for(source).given
        key = hash_json([source.origin.url, source.given_name, list(names), given])[:12]
        repository = self.store.root / RUN_REPOSITORIES / f"{source.name[:100]}-{key}"
        return self.store.for_repository(repository)

    def _stored(self, source: Source, names: Sequence[str] = ()) -> Entries:
        """Return a source's models from a repository of its own in the store."""
        store = self._store_of(source, names)
        repository = store.repository
        is_whole = all(store.is_whole(name, record) for name, record in store.stored().items())
        if self.updates or source.path or not (is_whole and (repository / COMPLETE).exists()):
            if not self.may_fetch:
                raise NotStored(f"{source.origin.url} has not been fetched and prepared yet")
            self._fetch(source, names, store)
        take_lease(store)
        homes = {name: (repository / name).resolve() for name in store.stored()}
        records = store.records()
        return {name: Entry(home, str(home), records[name].current) for name, home in homes.items()}

    def with_requirements(self, model: Model, name: str) -> Entry:
        """Return a stored copy, which has the packages that its requirements.txt asks for."""
        stored = self._stored(Source(Origin.parse(str(model.path)), name), [name])
        return replace(stored[name], place=str(model.path))

    def _entry(self, model: Model, name: str) -> Entry:
        if self.installs_requirements and self.may_fetch and are_unmet(model):
            return self.with_requirements(model, name)
        return Entry(content_of(model, name), str(model.path))

    def _read(self, root: Path, names: Collection[str] | None) -> list[Model]:
        found = read_repository(root, replace(self.judge.target, opens_artifacts=False), names)
        if names and found.own_findings:
            raise Error(str(found.own_findings[0]))
        return [model for model in found.models.values() if not model.is_clutter]

    def _repository(self, path: Path, only: Collection[str] | None) -> Entries:
        names = None if only is None else sorted(directories_in(path).keys() & only)
        return {model.name: self._entry(model, model.name) for model in self._read(path, names)}

    def _one_model(self, path: Path, name: str) -> Entries:
        """Return a model in Triton's layout under this name, and its steps from beside it."""
        entries = {}
        for model in self._read(path.parent, [path.name]):
            served_as = name if model.name == path.name else model.name
            entries[served_as] = self._entry(model, served_as)
        return entries

    def _local_layout(self, source: Source) -> Layout:
        """Return what a recipe makes of a source that is a path."""
        target = self.judge.target
        with Downloader.temporary(source.name, self.network) as downloader:

            def path_of(file: SourceFile) -> Path:
                """Return a local file's own path, or fetch one of a base model's settings."""
                return file.path if isinstance(file, LocalFile) else downloader.path(file)

            choices = self._choices_for(source)
            tools = Tools(Lister(self.network), path_of, choices, target, source.own_choices)
            return plan(source.name, source.origin, tools)[source.name]

    def _by_recipe(self, source: Source, path: Path) -> Entries:
        layout = self._local_layout(source)
        if layout.preparation and layout.preparation.changes_files:
            return self._stored(source, [source.name])
        require_backend(layout, self.judge.target)
        return {source.name: Entry(content_of_layout(layout), str(path), can_link=False)}

    def _local(self, source: Source, path: Path, only: Collection[str] | None) -> Entries:
        is_one = path.is_dir() and looks_like_model(path)
        if not (is_one or any(map(looks_like_model, directories_in(path).values()))):
            return self._by_recipe(source, path)
        if option := next(iter(source.choices.given), None):
            cause = f"{path} is in Triton's layout already, so its {option} cannot be chosen."
            raise Error(f"{cause} Remove that key, or give the source that it was made from.")
        if is_one:
            return self._one_model(path, source.name)
        if source.given_name:
            return self._one_model(path / source.given_name, source.given_name)
        return self._repository(path, only)

    def sources(self, spec: SourceSpec) -> list[Source]:
        """Return what a source stands for, with nothing fetched. Only a project is several."""
        hub_id = spec.location.removeprefix("hf://")
        wants_another = self.updates or self.choices.given or spec.choices.given
        if hub_id != spec.location and hub_id in self.bundled_names and not wants_another:
            spec = replace(spec, location=self.bundled_names[hub_id])
        return expanded(Source.of(spec, self.installed))

    def entries(self, spec: SourceSpec, only: Collection[str] | None = None) -> Entries:
        """Return a source's models. With `only`, it may leave out the others to save time."""
        if spec == INSTALLED or spec.is_repository:
            path = spec.path or self.installed()
            # Its entries may be links into the store, whose files must outlast an update there.
            take_lease(self.store.for_repository(spec.path or self.store.repository))
            return self._repository(path, only) if spec.path or path.is_dir() else {}
        parts = []
        for source in self.sources(spec):
            if source.path:
                parts.append(self._local(source, source.path, only))
            elif source.pin:
                parts.append(with_own_files(self._stored(source), source.pin))
            else:
                parts.append(self._stored(source))
        return merged(parts)
