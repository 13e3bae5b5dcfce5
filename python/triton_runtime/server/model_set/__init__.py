"""The models of a deployment: from its sources to the repository that its instances read.

Its methods block, and any thread may call them.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from triton_runtime.base.errors import Error, describe, did_you_mean, raise_any
from triton_runtime.base.files import require_plain_name
from triton_runtime.deployment import INSTALLED, Deployment, Mode, ModelOptions, SourceSpec
from triton_runtime.host.gpus import Gpu
from triton_runtime.host.owners import NIX_STORE
from triton_runtime.models.store.shelf import Tree, fingerprint
from triton_runtime.server.model_set.entries import Entry, NotStored, clash_text
from triton_runtime.server.model_set.repository import Published, ServedRepository
from triton_runtime.server.model_set.snapshot import LargeFile, take_snapshot, without_hard_links

if TYPE_CHECKING:
    from triton_runtime.server.model_set.gatherer import Gatherer

log = logging.getLogger(__name__)

# The bytes that one model's snapshot may copy. The state of `run` is in /tmp, which may be memory.
COPIED_BYTES = {Mode.RUN: 2**24, Mode.DIRECTOR: 2**30}


class Offer(NamedTuple):
    source: SourceSpec
    entry: Entry


class Candidate(NamedTuple):
    """A snapshot of a model that has not been built yet."""

    offer: Offer
    tree: Tree
    fingerprint: str


class ModelSet:
    def __init__(
        self,
        deployment: Deployment,
        make_gatherer: "Callable[[], Gatherer]",
        read_gpus: Callable[[], Sequence[Gpu]],
    ) -> None:
        """`make_gatherer` is called at the first fetch, since its imports are slow."""
        self.deployment, self.repository = deployment, ServedRepository(deployment)
        self._make_gatherer, self._read_gpus = make_gatherer, read_gpus
        self._parts: dict[SourceSpec, dict[str, Entry]] = {}
        self._locks = defaultdict[SourceSpec, threading.Lock](threading.Lock)
        self._stale: dict[str, str] = {}
        self.failures: dict[SourceSpec, str] = {}
        self.is_on_hold: Callable[[SourceSpec], bool] = lambda _: False
        """Says whether a source's models are to stay as they were last published."""

    @cached_property
    def gatherer(self) -> "Gatherer":
        return self._make_gatherer()

    @property
    def has_fetched(self) -> bool:
        return bool(self._parts)

    @property
    def unfetched(self) -> list[SourceSpec]:
        """The sources that have neither given their models nor failed."""
        answered = self._parts.keys() | self.failures.keys()
        pending = (one for one in self.deployment.sources if one not in answered)
        return [source for source in pending if not self.is_on_hold(source)]

    def has_every_source(self) -> bool:
        """Return whether each source has given its models, so that one which is absent has gone."""
        return all(
            one in self._parts and one not in self.failures for one in self.deployment.sources
        )

    def local_directories(self) -> list[Path]:
        """Return the paths from which models come, with the installed models that are served."""
        paths = [source.path for source in self.deployment.sources if source.path]
        for source, part in list(self._parts.items()):
            is_installed = not (source.path or "://" in source.location)
            if is_installed and source in self.deployment.sources:
                paths += (Path(entry.place) for entry in part.values())
                paths += {
                    Path(entry.place).parent for entry in part.values() if not source.location
                }
        return list(dict.fromkeys(paths))

    def knows(self, name: str) -> bool:
        """Return whether there is such a model. This is quick, and fetches nothing."""
        if name in self.repository.records:
            return True
        try:
            require_plain_name(name, name)
        except Error:
            return False
        own = (one.path for one in self.deployment.sources if one.is_repository and one.path)
        return any((path / name).is_dir() for path in own)

    def models_of(self, source: SourceSpec) -> list[str]:
        return sorted(self._parts.get(source, ()))

    def fetch(
        self, source: SourceSpec, update: bool = False, only: Collection[str] | None = None
    ) -> None:
        """Read a source again. With `only`, its other models may stay as they were.

        With `update`, the Hub or the bucket is asked for newer content.
        """
        if self.is_on_hold(source):
            return
        if only is not None and source not in self._parts:
            self.fetch(source, update)
            update = False
        # A director's repository may hold far more than it will ever load.
        installs = only is not None or self.deployment.mode is not Mode.DIRECTOR
        gatherer = replace(self.gatherer, updates=update, installs_requirements=installs)
        with self._locks[source]:
            known = self._parts.get(source, {}) if only is not None else {}
            others = {name: entry for name, entry in known.items() if name not in (only or ())}
            try:
                found = gatherer.entries(source, only)
            except (Error, OSError) as error:
                if not others:
                    self.failures[source] = "\n".join(describe(error))
                raise
            self._parts[source] = others | found
            if found.keys() >= others.keys():
                self.failures.pop(source, None)

    def _offers(self) -> tuple[dict[str, Offer], dict[str, SourceSpec]]:
        """Return the source of each model, and the sources that give another of the same name."""
        offers: dict[str, Offer] = {}
        clashes = {}
        for source in self.deployment.sources:
            for name, entry in self._parts.get(source, {}).items():
                first = offers.setdefault(name, Offer(source, entry))
                hides = first.source.is_repository or (
                    first.source.is_table and first.source.name == name
                )
                if first.entry != entry and not hides:
                    clashes[name] = source
        return offers, clashes

    def offered(self) -> dict[str, Offer]:
        """Return each model as its source has it, without its options."""
        return self._offers()[0]

    def problems(self) -> dict[SourceSpec, str]:
        """Return what is wrong with each source that has a problem."""
        clashes = {source: clash_text(name) for name, source in self._offers()[1].items()}
        problems = clashes | self.failures
        return {
            source: problems[source] for source in self.deployment.sources if source in problems
        }

    def problem_lines(self) -> list[str]:
        return [f"{source.label}: {problem}" for source, problem in self.problems().items()]

    def absent_tables(self) -> Iterator[str]:
        """Yield a line for each table whose model none of the sources has."""
        offered, file = self.offered(), self.deployment.file
        for name in self.deployment.models:
            if file and name not in offered:
                fix = did_you_mean(name, offered) or " Give this table a source."
                yield file.line_about(("models", name), f"there is no such model.{fix}")

    @contextmanager
    def _naming_its_line(self, source: SourceSpec) -> Iterator[None]:
        """Put the source's place in the deployment file, if there is one, before an error."""
        try:
            yield
        except Error as error:
            if self.deployment.file is None:
                raise
            key: tuple[str, ...] = ("sources",)
            if source.is_repository:
                key = ("repository",)
            elif source.is_table:
                key = ("models", source.name or "", "source")
            raise Error(self.deployment.file.line_about(key, str(error))) from None

    def check_sources(self) -> None:
        """Raise for a source that is misspelt or absent, as far as that shows with no download."""
        for source in self.deployment.sources:
            if source != INSTALLED and not source.is_repository:
                with self._naming_its_line(source):
                    self.gatherer.sources(source)

    def fetch_all(self, update: bool = False) -> list[SourceSpec]:
        """Fetch every source in turn, and raise at the first problem.

        Return those that were left out, because the gatherer may not fetch.
        """
        self.check_sources()
        left_out = []
        for source in self.deployment.sources:
            with self._naming_its_line(source):
                try:
                    self.fetch(source, update)
                except NotStored:
                    left_out.append(source)
        raise_any(map(clash_text, self._offers()[1]))
        if not left_out:
            raise_any(self.absent_tables())
        return left_out

    def _may_have(self, source: SourceSpec, name: str) -> bool:
        """Return whether the source is likely to have this model, without asking it."""
        if source.is_repository or source.name == name or name in self._parts.get(source, ()):
            return True
        record = self.repository.records.get(name)
        return source not in self._parts and record is not None and record.source == source.label

    def refresh(self, names: Collection[str], update: bool = False) -> dict[str, str]:
        """Read these models from their sources again. Return the problem of each that has one.

        Only a model that is nowhere to be found waits for the sources that are unlikely to have it.
        """
        problems: dict[str, str] = {}
        if self.deployment.mode is Mode.RUN:  # Its language models share the GPUs by their number.
            self._fetch_quietly(self.unfetched)
        missing = set(names)
        for source in self.deployment.sources:
            if own := {name for name in missing if self._may_have(source, name)}:
                try:
                    self.fetch(source, update, own)
                except (Error, OSError) as error:
                    line = f"{source.label}: " + "\n".join(describe(error))
                    problems |= dict.fromkeys(own, line)
                    missing -= own
                else:
                    missing -= own if self.is_on_hold(source) else self._parts[source].keys()
        for source in self.deployment.sources:
            if missing:
                self._fetch_quietly([source], update)
                missing -= self._parts.get(source, {}).keys()
        offers, clashes = self._offers()
        for name in missing:
            fix = did_you_mean(name, offers) or " Add it, or correct the name."
            failed = self.problem_lines()
            if failed:
                fix = "\n".join([" A source has failed.", *failed])
            problems[name] = f"there is no model {name!r}.{fix}"
        return {name: clash_text(name) for name in clashes.keys() & names} | problems

    def _fetch_quietly(self, sources: Iterable[SourceSpec], update: bool = False) -> None:
        for source in sources:
            with suppress(Error, OSError):  # It is among the `failures` now.
                self.fetch(source, update)

    def prepared(self, name: str, offers: dict[str, Offer], is_announced: bool = False) -> Offer:
        """Return a model as it is to be served: fitted to the GPUs, and with its options."""
        from triton_runtime.server.model_set import llms, options

        deployment, (source, entry) = self.deployment, offers[name]
        self.repository.note_place(name, entry.place)
        own = deployment.models.get(name, ModelOptions())
        entries = {other: offer.entry for other, offer in offers.items()}
        entry = options.anchored(entry)
        if fitted := llms.fitted_arguments(deployment, name, entries, self._read_gpus):
            entry = options.with_engine_arguments(entry, fitted)
            if is_announced:
                chosen = fitted | dict(own.arguments)
                part, count = chosen["gpu_memory_utilization"], chosen["tensor_parallel_size"]
                log.info(
                    "%s: gpu_memory_utilization %s, tensor_parallel_size %s", name, part, count
                )
        try:
            return Offer(source, options.with_options(entry, own, self.gatherer.judge.target))
        except options.UnsuitableOption as error:
            assert deployment.file
            raise Error(
                deployment.file.line_about(("models", name, error.key), str(error))
            ) from None

    def candidate(self, offer: Offer) -> Candidate:
        """Take a snapshot of a prepared model."""
        immutable = Path(NIX_STORE), self.gatherer.store.published.resolve()
        tree = take_snapshot(offer.entry.tree(), immutable, COPIED_BYTES[self.deployment.mode])
        return Candidate(offer, tree, fingerprint(tree))

    def build(self, name: str, candidate: Candidate, has_hard_links: bool = True) -> Published:
        """Make a generation of a snapshot, which Triton does not see until it is pointed at."""
        (source, entry), tree = candidate.offer, candidate.tree
        large = {inner: item.edition for inner, item in tree.items() if isinstance(item, LargeFile)}
        generation = self.repository.build(
            name, tree if has_hard_links else without_hard_links(tree)
        )
        about = entry.place, source.label, entry.hub_id
        return Published(generation, candidate.fingerprint, True, *about, large)

    def linked(self, name: str, offer: Offer) -> Published:
        """Return a generation that only links to a model's files, and make it if it is new."""
        tree = offer.entry.tree()
        if self.repository.has(name, own := fingerprint(tree)):
            return self.repository.records[name]
        about = offer.entry.place, offer.source.label, offer.entry.hub_id
        return Published(self.repository.build(name, tree), own, False, *about)

    def publish_unloaded(self, in_use: Callable[[], Collection[str]]) -> None:
        """Show the instances the models that none of them has, as their sources have them now.

        A model that is loaded on demand keeps its last good snapshot, to fall back on.
        """
        with self.repository.lock():
            offers, records, busy = self.offered(), self.repository.records, in_use()
            changes: dict[str, Published | None] = {}
            for name in offers.keys() - busy:
                has_snapshot = name in records and records[name].is_snapshot
                if not (has_snapshot and self.deployment.is_on_demand(name)):
                    with suppress(Error, OSError):  # Its load will say what is wrong.
                        changes[name] = self.linked(name, self.prepared(name, offers))
            # The models of a source that has not answered yet stay as they were.
            silent = {one.label for one in self.deployment.sources if one not in self._parts}
            for name in records.keys() - offers.keys() - set(busy):
                if records[name].source not in silent:
                    changes[name] = None
            self.repository.publish(changes)

    def find_stale(self, names: Collection[str]) -> None:
        """Note which of these models have sources or options that differ from what last loaded."""
        records, offers = self.repository.records, self.offered()
        known = [
            name
            for name in offers.keys() & records & set(names)
            if offers[name].source not in self.failures
        ]
        problems, offers, stale = self.refresh(known), self.offered(), {}
        for name in (offers.keys() & known) - problems.keys():
            try:
                current = self.candidate(self.prepared(name, offers)).fingerprint
            except (Error, OSError):
                current = None
            if current != records[name].fingerprint:
                stale[name] = records[name].fingerprint
        self._stale = stale

    def is_stale(self, name: str) -> bool:
        """Return what `find_stale` found, unless the model has been updated since."""
        if name not in self._stale:
            return False
        record = self.repository.records.get(name)
        return record is not None and record.fingerprint == self._stale[name]

    def hub_names(self) -> dict[str, str]:
        """Return the name that each Hub id is served under."""
        return {one.hub_id: name for name, one in self.repository.records.items() if one.hub_id}
