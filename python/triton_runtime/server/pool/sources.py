"""Fetching a running deployment's sources in the background. One that fails harms no other."""

import asyncio
import logging
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.files import directories_in, stamp
from triton_runtime.base.process import in_thread
from triton_runtime.base.text import Json
from triton_runtime.base.watching import ChangeDetector
from triton_runtime.deployment import Mode, SourceSpec
from triton_runtime.server.model_set import ModelSet

log = logging.getLogger(__name__)


class SourceFetcher:
    def __init__(self, models: ModelSet, in_use: Callable[[], Collection[str]]) -> None:
        self._models, self._in_use = models, in_use
        self._jobs: dict[SourceSpec, asyncio.Task[None]] = {}
        self._listing = ChangeDetector(self._repository_listing)
        self._published_for = models.deployment
        self._stale_search: asyncio.Future[None] | None = None

    def _repository_listing(self) -> dict[str, str]:
        """Return what changes when the file's repository gains, replaces or loses a model."""
        sources = self._models.deployment.sources
        with suppress(OSError):
            return {
                name: stamp(os.stat(path))  # noqa: PTH116
                for source in sources
                if source.is_repository and source.path
                for name, path in directories_in(source.path).items()
            }
        return {}

    @property
    def fetching(self) -> list[str]:
        """The sources that are being fetched for the first time."""
        unfetched = self._models.unfetched
        return [source.label for source in self._jobs if source.location and source in unfetched]

    def status(self) -> list[Json]:
        problems, found = self._models.problems(), []
        records = self._models.repository.records
        for source in self._models.deployment.sources:
            if source.is_repository and source not in problems:
                continue
            state = "failed" if source in problems else "ready"
            if source.label in self.fetching:
                state = "fetching"
            published = sorted(name for name in records if records[name].source == source.label)
            about = {
                "problem": problems.get(source),
                "models": self._models.models_of(source) or published,
            }
            found.append({"source": source.label, "state": state, **about})
        return found

    async def publish(self) -> None:
        """Bring the models that are not loaded up to date in the repository."""
        self._published_for = self._models.deployment
        try:
            await in_thread(partial(self._models.publish_unloaded, self._in_use))
        except (Error, OSError) as error:
            log.warning("%s", describe(error)[0])

    async def _fetch(
        self, source: SourceSpec, update: bool, earlier: asyncio.Task[None] | None
    ) -> None:
        try:
            if earlier:
                await earlier
            await in_thread(partial(self._models.fetch, source, update))
            await self.publish()
        except (Error, OSError) as error:
            if self._models.deployment.mode is Mode.DIRECTOR:  # Under `run`, the reload says so.
                log.warning("%s: %s", source.label, "\n".join(describe(error)))
        except Exception as error:  # Without a failure on record, it would be tried each second.
            self._models.failures[source] = repr(error)
            log.exception("%s could not be fetched.", source.label)
        finally:
            if self._jobs.get(source) is asyncio.current_task():
                del self._jobs[source]

    def _begin(
        self, sources: Iterable[SourceSpec], update: bool = False
    ) -> list[asyncio.Task[None]]:
        """Fetch these afresh, since a fetch that is under way may have missed what is asked for."""
        sources = list(sources)
        for source in sources:
            self._jobs[source] = asyncio.create_task(
                self._fetch(source, update, self._jobs.get(source))
            )
        return [self._jobs[source] for source in sources]

    async def fetch_all(self, update: bool) -> None:
        """Fetch every source, with those that have failed before."""
        await asyncio.gather(*self._begin(self._models.deployment.sources, update))

    async def follow(self) -> None:
        """Begin to fetch the file's new sources, and its repository if that has changed."""
        models = self._models
        due = {source for source in models.unfetched if source not in self._jobs}
        if await in_thread(self._listing.has_changed):
            due |= {source for source in models.deployment.sources if source.is_repository}
        self._begin(due)
        if self._published_for != models.deployment:
            await self.publish()

    async def find_stale(self, seconds: float | None = None) -> None:
        """Find which loaded models have changed in their sources, and wait this long for that."""
        if not self._models.has_fetched:
            return
        if self._stale_search is None or self._stale_search.done():
            search = partial(self._models.find_stale, self._in_use())
            self._stale_search = asyncio.ensure_future(in_thread(search))
        await asyncio.wait([self._stale_search], timeout=seconds)
