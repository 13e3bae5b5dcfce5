"""From what the user names to the models to serve. What had to be fetched is kept for next time."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.base.files import directories_in, require_plain_name
from triton_runtime.models.add.accept import Judge
from triton_runtime.models.add.install import Installer, Wanted
from triton_runtime.models.add.preparing import require_backend
from triton_runtime.models.download.downloader import Downloader
from triton_runtime.models.recipes import plan, triton
from triton_runtime.models.recipes.layout import Tools
from triton_runtime.models.recipes.onnx import USUAL_GRAPHS
from triton_runtime.models.sources import Lister
from triton_runtime.models.sources.directory import LocalFile
from triton_runtime.models.sources.listing import SourceFile
from triton_runtime.models.store import history
from triton_runtime.models.store.in_use import take_lease
from triton_runtime.models.store.manifest import hash_json
from triton_runtime.models.store.models import RUN_REPOSITORIES, ModelStore
from triton_runtime.models.store.origin import FORMS, HUB_REPOSITORY, Origin
from triton_runtime.models.store.records import Choices, Generation
from triton_runtime.models.store.shelf import Shelved
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import looks_like_model, read_repository
from triton_runtime.repository.rules.requirements import are_unmet
from triton_runtime.running.in_place import entry_for, entry_of_layout
from triton_runtime.settings import Network

COMPLETE = ".complete"


@dataclass(frozen=True)
class Source:
    origin: Origin
    given_name: str | None = None
    choices: Choices | None = None
    """Its own, in place of those of the command."""
    pinned_pooling: str | None = None
    """The pooling of a pin that lists no modules. Unlike a choice, it is not in the store's key."""

    @classmethod
    def parse(cls, text: str, installed: Path) -> "Source":
        """`[NAME=]SOURCE`, where a SOURCE may also be the name of an installed model."""
        named = None if os.path.lexists(text) else re.fullmatch(r"([^=/]+)=(.+)", text, re.S)
        name, text = (named[1], named[2]) if named else (None, text)
        if name:
            require_plain_name(name, f"the model {name!r}")
        origin = Origin.parse(os.path.expanduser(text))  # noqa: PTH111
        if origin.source != "local" or os.path.lexists(origin.url):
            return cls(origin, name)
        if text in (known := directories_in(installed)):
            return cls(Origin.parse(str(known[text])), name)
        is_id = "/" in text and re.fullmatch(HUB_REPOSITORY, text)
        hint = f" For the Hub's, give hf://{text}." if is_id else did_you_mean(text, known)
        raise Error(f"{text} does not exist.{hint or f' {FORMS}'}")

    @property
    def path(self) -> Path | None:
        return Path(self.origin.url) if self.origin.source == "local" else None

    @property
    def name(self) -> str:
        whole = f"{self.origin.root}/{self.origin.path}".strip("/")
        for usual in reversed(USUAL_GRAPHS):
            whole = whole.removesuffix(f"/{usual}")
        last = PurePosixPath(whole).name.removesuffix(".onnx")
        return self.given_name or re.sub(r"[^\w.-]+", "_", last, flags=re.A).lstrip(".") or "model"


@dataclass(frozen=True)
class Offered:
    content: Shelved
    place: str
    """What the user would call its directory."""
    generation: Generation | None = None
    """For one from the store."""

    @property
    def hub_id(self) -> str | None:
        origin = self.generation and self.generation.origin
        return origin.identity if origin and origin.is_on_hub else None


def forget_all(store: ModelStore) -> None:
    """The next `gc` then frees their files, unless a server still has them."""
    for repository in directories_in(store.root / RUN_REPOSITORIES).values():
        own = store.for_repository(repository)
        (repository / COMPLETE).unlink(missing_ok=True)
        records = own.records()
        with_steps = (member for name in records for member in own.with_steps(name, records))
        for name in reversed(dict.fromkeys(with_steps)):
            history.remove(own, name)


@dataclass(frozen=True)
class Gatherer:
    store: ModelStore
    judge: Judge
    network: Network
    choices: Choices
    updates: bool
    is_watched: bool

    def _names(self, source: Source, models: Iterable[str]) -> list[str]:
        """A repository gives all of its models, unless one is named."""
        is_one = source.given_name or not (models := set(models)) or "" in models
        return [source.name] if is_one else sorted(models)

    def _stored(self, source: Source, names: Sequence[str] = ()) -> dict[str, Offered]:
        origin, choices = source.origin, source.choices or self.choices
        key = hash_json([origin.url, source.given_name, list(names), choices.given])[:12]
        repository = self.store.root / RUN_REPOSITORIES / f"{source.name[:100]}-{key}"
        store = self.store.for_repository(repository)
        is_whole = all(store.is_whole(name, record) for name, record in store.stored().items())
        if self.updates or source.path or not (is_whole and (repository / COMPLETE).exists()):
            choices = replace(choices, pooling=choices.pooling or source.pinned_pooling)
            is_pinned = source.choices is not None
            store.lock_all(shared=True).close()  # If it cannot be written, ask no source.
            models = names or triton.models_in(Lister(self.network)(origin))
            for name in self._names(source, models):
                with store.working_on(name) as scratch:
                    wanted = Wanted(name, origin, is_add=True, choices=choices, is_pinned=is_pinned)
                    Installer(wanted, store, scratch, self.network).install(self.judge)
            (repository / COMPLETE).touch()
        take_lease(store)
        homes = {name: (repository / name).resolve() for name in store.stored()}
        records = store.records()
        return {n: Offered(home, str(home), records[n].current) for n, home in homes.items()}

    def _in_tritons_layout(self, source: Source, path: Path, is_one: bool) -> dict[str, Offered]:
        root, names = (path.parent, [path.name]) if is_one else (path, None)
        if not is_one and source.given_name:
            names = [source.given_name]
        found = read_repository(root, replace(self.judge.target, opens_artifacts=False), names)
        if names and found.own_findings:
            raise Error(str(found.own_findings[0]))
        entries = {}
        for model in (model for model in found.models.values() if not model.is_clutter):
            name = source.name if is_one and model.name == path.name else model.name
            if are_unmet(model):
                entries[name] = self.with_requirements(model, name)
            else:
                entries[name] = Offered(entry_for(model, name, self.is_watched), str(model.path))
        return entries

    def _local(self, source: Source, path: Path) -> dict[str, Offered]:
        is_one = path.is_dir() and looks_like_model(path)
        if is_one or any(map(looks_like_model, directories_in(path).values())):
            return self._in_tritons_layout(source, path, is_one)
        target = self.judge.target
        with Downloader.temporary(source.name, self.network) as downloader:

            def path_of(file: SourceFile) -> Path:
                """Return a local file's own path, or fetch one of a base model's settings."""
                return file.path if isinstance(file, LocalFile) else downloader.path(file)

            tools = Tools(Lister(self.network), path_of, self.choices, target)
            layout = plan(source.name, source.origin, tools)[source.name]
        if layout.preparation and layout.preparation.changes_files:
            return self._stored(source, [source.name])
        require_backend(layout, target)
        return {source.name: Offered(entry_of_layout(layout), str(path))}

    def with_requirements(self, model: Model, name: str) -> Offered:
        """A stored copy, which has the packages that its requirements.txt asks for."""
        stored = self._stored(Source(Origin.parse(str(model.path)), name), [name])
        return replace(stored[name], place=str(model.path))

    def entries(self, source: Source) -> dict[str, Offered]:
        return self._local(source, source.path) if source.path else self._stored(source)


def merged(parts: Iterable[dict[str, Offered]]) -> dict[str, Offered]:
    entries: dict[str, Offered] = {}
    for name, entry in (pair for part in parts for pair in part.items()):
        if entries.setdefault(name, entry) != entry:
            raise Error(f"two models are called {name}. Give one another name, as in NAME=SOURCE.")
    return entries
