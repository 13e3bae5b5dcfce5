"""Fetching a model for the resolver, and keeping it up to date without ever losing it."""

import logging
from collections.abc import Collection
from pathlib import Path

from triton_runtime.base.errors import Error, Problems, describe
from triton_runtime.base.waiting import Transient
from triton_runtime.models.add.accept import Accepted, Judge
from triton_runtime.models.add.install import Installer, Wanted
from triton_runtime.models.sources import hub_cache
from triton_runtime.models.store.history import restore
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.origin import Origin
from triton_runtime.models.store.publish import publishing
from triton_runtime.models.store.records import Choices, Generation, Record
from triton_runtime.settings import Network

log = logging.getLogger(__name__)

CHECK_SECONDS = 5
MAX_NAMED_FILES = 5


class Updater:
    def __init__(
        self,
        store: ModelStore,
        judge: Judge,
        network: Network,
        sources: Collection[str],
        choices: Choices,
    ) -> None:
        """It asks only `sources` for updates."""
        self._choices = choices
        self._store, self._judge, self._network = store, judge, network
        self._sources = set(sources) - {"local"}
        self._unreachable: dict[tuple[str, str | None], Transient] = {}

    def fetch(self, name: str, origin: Origin) -> tuple[Accepted, Generation]:
        with self._store.working_on(name) as scratch:
            return self._install(name, origin, scratch), self._store.records()[name].current

    def refresh_all(self) -> list[str]:
        """Return their names. An ensemble takes care of its steps."""
        records = self._store.stored()
        names = [n for n, r in records.items() if r.brought_by == n or r.brought_by not in records]
        for name in names:
            self.refresh(name, records[name].origin)
        return names

    def refresh(self, name: str, origin: Origin) -> tuple[Accepted, Generation]:
        """Update a stored model if its source has changed. Failing that, use the copy we have."""
        store, problems = self._store, Problems()
        with store.working_on(name) as scratch:
            if (record := store.stored().get(name)) is None:
                raise Error(f"another command has removed {name}. Run this again.")
            is_usable = False
            with problems.gather():
                self._repair(name, scratch)
                is_usable = self._judge.settings.sha256 in (None, record.current.sha256)
            if record.is_held:
                log.info("%s is held at a rollback. triton-runtime models release ends that.", name)
            elif origin.source in self._sources and not (is_usable and self._is_pinned(record)):
                try:
                    accepted = self._update(name, origin, scratch, is_usable)
                    return accepted, store.records()[name].current
                except (Error, OSError) as error:
                    for line in describe(error):
                        log.warning("%s", line) if is_usable else problems.add(line)
                problems.raise_any()
                since = record.current.published_at
                log.warning("%s was not updated. Using the last verified copy, of %s.", name, since)
            problems.raise_any()
            accepted = self._judge.accept(store.repository, name, store.digests)
            return accepted, store.records()[name].current

    def _is_pinned(self, record: Record) -> bool:
        """Whether the source can have nothing newer for us."""
        store, origin = self._store, record.current.origin
        names_commit = origin.commit and origin.commit == record.origin.revision
        is_fixed = self._judge.settings.sha256 or names_commit
        made = recipe.choices if (recipe := record.current.recipe) else Choices()
        is_as_asked = self._choices.over(made) == made
        return bool(is_fixed) and is_as_asked and record.strategy == store.settings.strategy

    def _repair(self, name: str, scratch: Path) -> None:
        store, records = self._store, self._store.stored()
        members = store.with_steps(name, records)
        damaged = {m: found for m in members if (found := store.damage(m, records[m]))}
        for member, damage in damaged.items():
            for path, problem in damage[:MAX_NAMED_FILES]:
                log.warning("%s: %s since it was published.", path, problem)
            if any(problem != "missing" for _, problem in damage):
                kept = store.published / member
                log.warning("%s will be restored. Your changes stay under %s.", member, kept)
        if damaged:
            with publishing(store) as publisher:
                restore(store, publisher, {m: publisher.records[m] for m in damaged}, scratch)

    def _update(self, name: str, origin: Origin, scratch: Path, has_fallback: bool) -> Accepted:
        if not has_fallback:
            return self._install(name, origin, scratch)
        # Many models wait for one dead server only once.
        server = (origin.source, origin.endpoint)
        if server in self._unreachable:
            raise self._unreachable[server]
        try:
            return self._install(name, origin, scratch, CHECK_SECONDS)
        except Transient as error:
            self._unreachable[server] = error
            raise

    def _install(
        self, name: str, origin: Origin, scratch: Path, seconds: float | None = None
    ) -> Accepted:
        """A cache may have several snapshots, and the first valid one wins."""
        is_cache, errors = origin.source == "hf-cache", []
        for candidate in hub_cache.candidates(origin, self._network) if is_cache else [origin]:
            request = Wanted(name, candidate, listing_seconds=seconds, choices=self._choices)
            try:
                return Installer(request, self._store, scratch, self._network).install(self._judge)
            except Error as error:
                errors.append(error)
        raise errors[0]
