"""Finding out what the models of a source would be, without fetching their weights.

An outline is a model's directory with its real config, and with empty files in place of the rest.
That is enough for the repository's reader to tell its backend and its engine.
"""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from triton_runtime.base.text import MAX_TEXT_BYTES
from triton_runtime.models.add.preparing import require_gain
from triton_runtime.models.download.downloader import Downloader
from triton_runtime.models.recipes import CONFIG, plan
from triton_runtime.models.recipes.layout import Layout, Tools
from triton_runtime.models.recipes.transformers import UnknownArchitecture
from triton_runtime.models.sources import Lister
from triton_runtime.models.sources.listing import SourceFile
from triton_runtime.models.store.manifest import hash_json
from triton_runtime.repository.backends import transformers
from triton_runtime.repository.fitting import fit
from triton_runtime.server.model_set.entries import Entry, NotStored
from triton_runtime.server.model_set.gatherer import Entries, Gatherer
from triton_runtime.server.model_set.sources import Source

# Nothing below a version's own entries bears on the choice of a backend.
DEPTH = 2

Download = Callable[[SourceFile], Path]


def _write_outline(directory: Path, layout: Layout, download: Download) -> None:
    for inner in sorted(layout.directories):
        if len(PurePosixPath(inner).parts) <= DEPTH:
            (directory / inner).mkdir()
    for inner, file in layout.files.items():
        if len(PurePosixPath(inner).parts) > DEPTH:
            continue
        if isinstance(file, bytes):
            (directory / inner).write_bytes(file)
        elif inner.endswith(".pbtxt") and file.size <= MAX_TEXT_BYTES:
            (directory / inner).write_bytes(download(file).read_bytes())
        else:
            (directory / inner).touch()


@dataclass(frozen=True, kw_only=True)
class OutlineGatherer(Gatherer):
    """Gives stored and local models as they are, and an outline of each that a recipe would make.

    It asks no source about a model that is stored. What a recipe reads goes to the model store,
    where the real fetch finds it.
    """

    scratch: Path
    """Where the outlines go."""

    @classmethod
    def like(cls, gatherer: Gatherer, scratch: Path) -> "OutlineGatherer":
        """Return one with the settings of `gatherer`."""
        return replace(cls(**vars(gatherer), scratch=scratch), may_fetch=False)

    def _directory(self, source: Source, name: str) -> Path:
        """Return an empty directory. Equal sources get the same one, and so don't clash."""
        key = hash_json([source.origin.url, name, self._choices_for(source).given])[:12]
        directory = self.scratch / "outlines" / key
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        return directory

    def _outline(self, source: Source, name: str, layout: Layout, download: Download) -> Entry:
        """Outline a model, unless this host's hardware rules it out whatever is installed."""
        target = self.judge.target
        if layout.llm and target.cards:
            fit(layout.llm, target.cards)
        if layout.preparation and not target.has_gpu:
            require_gain(layout.preparation.precision, transformers.Engines.of(target))
        _write_outline(directory := self._directory(source, name), layout, download)
        return Entry(directory, str(directory))

    def _outline_for_torch(self, source: Source, name: str) -> Entry:
        """Outline a model of which only transformers itself can say whether it has the code."""
        directory = self._directory(source, name)
        (directory / CONFIG).write_text(f'backend: "{transformers.NAME}"\n')
        (directory / "1").mkdir()
        return Entry(directory, str(directory))

    def _stored(self, source: Source, names: Sequence[str] = ()) -> Entries:
        with suppress(NotStored):
            return super()._stored(source, names)
        store = self._store_of(source, names)
        entries: Entries = {}
        for wanted in self._wanted(source, names, store):
            with store.working_on(wanted.name) as scratch:
                drafts = scratch.with_name("drafts")
                download = Downloader(wanted.name, store.blobs, drafts, self.network).path
                lister, target = Lister(self.network), self.judge.target
                tools = Tools(lister, download, wanted.choices, target, wanted.own_choices)
                try:
                    layouts = plan(wanted.name, wanted.origin, tools)
                except UnknownArchitecture:
                    entries[wanted.name] = self._outline_for_torch(source, wanted.name)
                    continue
                for name, layout in layouts.items():
                    entries[name] = self._outline(source, name, layout, download)
        return entries

    def _by_recipe(self, source: Source, path: Path) -> Entries:
        name = source.name
        try:
            layout = self._local_layout(source)
        except UnknownArchitecture:
            return {name: self._outline_for_torch(source, name)}
        return {name: self._outline(source, name, layout, lambda file: Path(file.name))}
