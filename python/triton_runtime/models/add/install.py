"""Bringing a model from its origin into a repository."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from triton_runtime import models
from triton_runtime.base import waiting
from triton_runtime.base.errors import Error, describe
from triton_runtime.base.files import require_writable
from triton_runtime.models.add.accept import Accepted, Judge
from triton_runtime.models.add.preparing import Preparer, require_backend
from triton_runtime.models.download.downloader import Downloader
from triton_runtime.models.recipes import plan
from triton_runtime.models.recipes.layout import Layout, Tools, require_real_file
from triton_runtime.models.sources import Lister
from triton_runtime.models.store.manifest import Manifest
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.origin import Origin
from triton_runtime.models.store.publish import Publication, publishing, require_room
from triton_runtime.models.store.records import Choices, Generation, Record, now
from triton_runtime.repository.backends.transformers import Engines
from triton_runtime.settings import Network

log = logging.getLogger(__name__)

LFS_POINTER_BYTES = 1024


@dataclass(frozen=True)
class Wanted:
    name: str
    origin: Origin
    is_add: bool = False
    """`models add` ends a rollback's hold, and the resolver respects it."""
    listing_seconds: float | None = None
    choices: Choices = Choices()  # noqa: RUF009
    is_pinned: bool = False
    """Whether the choices are those of a pin, which have made the model what it is already."""
    own_choices: Collection[str] = ()
    """The names of the choices that must have an effect."""


class _Lines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(self.format(record))


@contextmanager
def _keeping_log(path: Path, always: bool) -> Iterator[None]:
    """Save every detail of the block in `path` if it fails, whatever the verbosity."""
    loggers, handler = [logging.getLogger(models.__name__), waiting.log], _Lines()
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
    try:
        yield
    except (Error, OSError) as error:
        handler.lines += [f"error: {line}" for line in describe(error)]
        always = True
        raise
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.setLevel(logging.NOTSET)
        with suppress(OSError):  # A full disk must not hide the outcome.
            path.unlink(missing_ok=True)
            if always:
                path.write_text("\n".join([*handler.lines, ""]), errors="backslashreplace")


class Installer:
    """One request. The caller is `working_on` its model, and gives that scratch directory."""

    def __init__(self, request: Wanted, store: ModelStore, scratch: Path, network: Network) -> None:
        self._request, self._store, self._scratch, self._network = request, store, scratch, network
        drafts = scratch.with_name("drafts")
        self._downloader = Downloader(request.name, store.blobs, drafts, network)
        self._stored = store.stored()

    def install(self, judge: Judge) -> Accepted:
        """The repository changes only once the model and all of its steps are accepted."""
        request, store = self._request, self._store
        if request.name not in self._stored:
            require_writable(store.repository)
        with _keeping_log(self._scratch.with_name("download.log"), self._network.keep_logs):
            for leftover in list(self._scratch.iterdir()):
                store.blobs.remove_tree(leftover)
            lister = Lister(self._network, request.listing_seconds)
            path_of, binding = self._downloader.path, request.own_choices
            tools = Tools(lister, path_of, self._choices(), judge.target, binding)
            layouts = plan(request.name, request.origin, tools, self._wants_step)
            for name in layouts.keys() - self._stored.keys():
                require_room(store, name, None, store.settings.strategy)
            kept = {name: own for name in layouts if (own := self._kept(name, layouts[name]))}
            fresh = {name: layout for name, layout in layouts.items() if name not in kept}
            manifests = self._manifests(fresh, judge, tools.engines)
            for name, generation in kept.items():
                layouts[name] = replace(layouts[name], recipe=generation.recipe)
                manifests[name] = replace(store.manifest(generation.sha256), steps={})
            stale = {name for name in layouts if not self._is_published(name, manifests[name])}
            if stale:
                accepted = self._accept_built(judge, layouts, manifests, stale)
            else:
                accepted = judge.accept(store.repository, request.name, store.digests)
            self._publish(layouts, accepted, stale)
            self._downloader.discard_drafts()
        return accepted

    def fetch(self, judge: Judge) -> dict[str, Manifest]:
        """Bring the files of the model and its steps into the store, and publish nothing."""
        request = self._request
        tools = Tools(Lister(self._network), self._downloader.path, self._choices(), judge.target)
        manifests = self._manifests(plan(request.name, request.origin, tools), judge, tools.engines)
        self._downloader.discard_drafts()
        return manifests

    def _stored_choices(self) -> Choices | None:
        """Return what the model was added with, or None if it is new or from another source."""
        record = self._stored.get(self._request.name)
        if record is None or record.origin.identity != self._request.origin.identity:
            return None
        return record.current.recipe.choices if record.current.recipe else Choices()

    def _choices(self) -> Choices:
        """Return the choices to use. An update repeats them all, and an add keeps the task."""
        asked, stored = self._request.choices, self._stored_choices()
        if self._request.is_pinned:
            return asked
        if stored is None:
            return asked.for_new_model
        if not self._request.is_add:
            return asked.over(stored)
        return replace(
            asked, task=asked.task or stored.task, pooling=asked.pooling or stored.pooling
        )

    def _manifests(
        self, layouts: Mapping[str, Layout], judge: Judge, engines: Engines
    ) -> dict[str, Manifest]:
        preparer = Preparer(self._store, engines, self._scratch.parent, judge.environment)
        manifests = {n: made for n, layout in layouts.items() if (made := preparer.earlier(layout))}
        wanted = {name: layout for name, layout in layouts.items() if name not in manifests}
        for layout in wanted.values():
            require_backend(layout, judge.target)
        for name, manifest in self._download(wanted).items():
            manifests[name] = preparer.prepared(name, layouts[name], manifest)
            if layouts[name].has_requirements and self._network.installs_requirements:
                manifests[name] = self._with_packages(name, layouts[name], manifest, judge)
        return {name: self._store.as_kept(manifest) for name, manifest in manifests.items()}

    def _wants_step(self, name: str, origin: Origin) -> bool:
        """A step that came from elsewhere may serve others, so it stays."""
        record = self._stored.get(name)
        if record is None:
            is_wanted = not self._store.is_foreign(name, None) or self._store.settings.migrate
        else:
            place = replace(origin, revision=record.origin.revision)
            is_ours = record.brought_by == self._request.name or record.origin.same_place(place)
            is_wanted = is_ours and (self._request.is_add or not record.is_held)
        if not is_wanted:
            log.info("%s: using the step that the repository has", name)
        return is_wanted

    def _kept(self, name: str, layout: Layout) -> Generation | None:
        """What another recipe made of the same files. Only `models add` makes that again."""
        if self._request.is_add or (record := self._stored.get(name)) is None:
            return None
        if name == self._request.name and self._choices() != self._stored_choices():
            return None
        stored, listing = record.current, layout.listing
        is_remade = stored.listing_sha256 == listing.sha256 and stored.recipe != layout.recipe
        if not (is_remade and self._store.is_whole(name, record)):
            return None
        # The listing of one ONNX file says nothing of the weights beside it.
        beside = set(layout.fetched.values()).difference(listing.files.values())
        held = self._store.manifest(stored.sha256).files.values()
        return stored if all(self._downloader.content(file) in held for file in beside) else None

    def _download(self, layouts: Mapping[str, Layout]) -> dict[str, Manifest]:
        downloader, blobs = self._downloader, self._store.blobs
        files = [file for layout in layouts.values() for file in layout.fetched.values()]
        downloader.fetch(files)
        for file in files:
            if file.size < LFS_POINTER_BYTES:
                require_real_file(downloader.path(file), file.name)

        def manifest(layout: Layout) -> Manifest:
            written = {path: blobs.add(content) for path, content in layout.written.items()}
            fetched = {path: downloader.content(file) for path, file in layout.fetched.items()}
            return Manifest(layout.directories, written | fetched)

        return {name: manifest(layout) for name, layout in layouts.items()}

    def _with_packages(self, name: str, layout: Layout, own: Manifest, judge: Judge) -> Manifest:
        from triton_runtime.models.add.packages import Packager  # Few models pay for its imports.

        store, record = self._store, self._stored.get(name)
        is_known = record and store.has_manifest(record.current.sha256)
        earlier = store.manifest(record.current.sha256) if record and is_known else None
        packager = Packager(store.blobs, self._scratch.parent, judge.environment)
        return packager.with_packages(own, _place(name, layout), earlier)

    def _is_published(self, name: str, manifest: Manifest) -> bool:
        store, record = self._store, self._stored.get(name)
        if record is None or not store.is_whole(name, record):
            return False
        # A directory becomes a link only when that is asked for.
        wants_other_form = record.strategy != store.settings.strategy and (
            store.settings.migrate or (store.repository / name).is_symlink()
        )
        published = replace(store.manifest(record.current.sha256), steps={})
        return published == manifest and not wants_other_form

    def _accept_built(
        self,
        judge: Judge,
        layouts: Mapping[str, Layout],
        manifests: Mapping[str, Manifest],
        stale: set[str],
    ) -> Accepted:
        """Judge a copy of the repository as it would be."""
        store, scratch = self._store, self._scratch
        for name in stale:
            store.blobs.build(manifests[name], scratch / name)
        for entry in store.repository.iterdir():
            if entry.name not in stale:
                (scratch / entry.name).symlink_to(entry)
        try:
            return judge.accept(scratch, self._request.name, store.digests, store.repository)
        except Error as error:
            places = {name: _place(name, layouts[name]) for name in stale}

            def shown(found: re.Match[str]) -> str:
                return places.get(found[1], f"{store.repository}/{found[1]}")

            staged = rf"{re.escape(str(scratch))}/([\w.-]*[\w-])"
            raise Error(re.sub(staged, shown, str(error))) from None

    def _record(
        self, name: str, layout: Layout, sha256: str, old: Record | None, is_built: bool
    ) -> Record:
        request, origin = self._request, layout.listing.origin
        same = old if old and old.origin.same_place(origin) else None
        was_added = request.is_add or bool(same and same.was_added)
        strategy = old.strategy if old and not is_built else self._store.settings.strategy
        brought_by = same.brought_by if same and not request.is_add else request.name
        earlier = old.generations if old else ()
        record = Record(replace(origin, commit=None), earlier, strategy, brought_by, was_added)
        generation = Generation(sha256, origin, layout.listing.sha256, now(), layout.recipe)
        return record.with_generation(generation)

    def _publish(self, layouts: Mapping[str, Layout], accepted: Accepted, stale: set[str]) -> None:
        store, changes = self._store, {}
        with publishing(store) as publisher:
            for name, layout in layouts.items():
                manifest, old = accepted.manifests[name], publisher.records.get(name)
                if old and old.is_held and not self._request.is_add:
                    continue
                built = self._scratch / name
                # An ensemble's hash changes with its steps'.
                if name not in stale and old and old.current.sha256 != manifest.sha256:
                    built.unlink(missing_ok=True)
                    store.blobs.build(manifest, built)
                is_built = built.is_dir() and not built.is_symlink()
                if is_built:
                    store.keep(manifest)
                record = self._record(name, layout, manifest.sha256, old, is_built)
                changes[name] = Publication(record, built if is_built else None)
            publisher.apply(changes)
        for name, change in changes.items():
            if change.built:
                sha256, url = change.record.current.sha256, change.record.origin.url
                log.info("%s: published %s from %s", name, sha256[:12], url)


def _place(name: str, layout: Layout) -> str:
    """What to call a staged model in a message."""
    return layout.listing.origin.url + (f"/{name}" if layout.is_one_of_many else "")
