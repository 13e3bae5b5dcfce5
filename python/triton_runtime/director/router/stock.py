"""The models that come from the file's sources and from the install.

They are in a repository of the director's own, which every instance has beside the user's. Each is
a real directory there, and a fresh one when it changes: a dangling link would stop Triton listing
its models, and an older directory would not be loaded.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path

from triton_runtime.base.errors import Error, describe, raise_any
from triton_runtime.base.files import directories_in
from triton_runtime.base.text import Json
from triton_runtime.director.router.followed import FollowedFile
from triton_runtime.director.router.member import in_thread
from triton_runtime.director.sources import anchored
from triton_runtime.models.store.shelf import Shelf, Tree, mirror_model
from triton_runtime.running.sources import Offered, merged

log = logging.getLogger(__name__)

INSTALLED = ""
Gather = Callable[[str, bool], dict[str, Offered]]
"""From a source as `run` takes it, or INSTALLED, and whether to look for newer content."""


def _line(source: str, problem: str) -> str:
    return f"{source or 'the installed models'}: {problem}"


def _tree(offered: Offered) -> Tree:
    return mirror_model(content) if isinstance(content := offered.content, Path) else content


class Stock:
    def __init__(
        self,
        file: FollowedFile,
        gather: Gather,
        in_use: Callable[[], set[str]],
        keeps_installed: Callable[[], bool],
    ) -> None:
        """A model that is `in_use` stays after its source has gone, so that it can be unloaded.

        While `keeps_installed` says so, the installed models stay as an earlier router left them.
        """
        self._file, self._gather, self._in_use = file, gather, in_use
        self._shelf, self._publishing = Shelf(file.config.stock), asyncio.Lock()
        self._parts: dict[str, dict[str, Offered]] = {}
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._failures: dict[str, str] = {}
        self._clashes: dict[str, str] = {}
        self._published: object = None
        self.hub_names: dict[str, str] = {}
        self._keeps_installed = keeps_installed

    @property
    def _sources(self) -> list[str]:
        config = self._file.config
        return [*[INSTALLED] * config.adds_installed, *config.sources]

    @property
    def fetching(self) -> list[str]:
        return [source for source in self._jobs if source and source not in self._parts]

    def status(self) -> list[Json]:
        problems, found = self._clashes | self._failures, []
        for source in self._sources:
            state = "failed" if source in problems else "ready"
            state = "fetching" if source in self.fetching else state
            about = {"problem": problems.get(source), "models": sorted(self._parts.get(source, ()))}
            found.append({"source": source or "installed", "state": state, **about})
        return found

    def problems(self) -> list[str]:
        problems = self._clashes | self._failures
        return [_line(source, problems[source]) for source in self._sources if source in problems]

    def editions(self) -> dict[str, Path]:
        return {
            name: path.resolve() for name, path in directories_in(self._shelf.directory).items()
        }

    def _lay_out(self, parts: dict[str, dict[str, Offered]], kept: Collection[str]) -> None:
        entries: dict[str, Offered] = {}
        clashes = {}
        for source, part in parts.items():
            try:
                entries = merged([entries, part])
            except Error as error:
                clashes[source] = str(error)
        # Triton refuses a name that is in two repositories, so the user's own wins here.
        own = directories_in(self._file.config.repository).keys()
        with self._shelf.lock():
            trees = {name: _tree(entry) for name, entry in entries.items() if name not in own}
            self._shelf.sync(trees, set(kept) - own)
        self.hub_names = {entry.hub_id: name for name, entry in entries.items() if entry.hub_id}
        self._clashes = clashes

    async def publish(self) -> None:
        """What an earlier router got stays until every source has answered this one."""
        async with self._publishing:
            parts = {one: self._parts[one] for one in self._sources if one in self._parts}
            is_whole = parts.keys() == set(self._sources)
            kept = self._in_use() if is_whole else set(directories_in(self._shelf.directory))
            inputs = parts, kept, directories_in(self._file.config.repository)
            if inputs != self._published:
                await in_thread(partial(self._lay_out, parts, kept))
                self._published = inputs

    async def _fetch(self, source: str, updates: bool) -> None:
        try:
            given = source and anchored(source, self._file.config)
            self._parts[source] = await in_thread(partial(self._gather, given, updates))
            await self.publish()
            self._failures.pop(source, None)
        except Exception as error:  # Or it would be tried again each second.
            lines = describe(error) if isinstance(error, Error | OSError) else []
            self._failures[source] = problem = "\n".join(lines) or repr(error)
            log.warning("%s", _line(source, problem), exc_info=not lines)
        finally:
            del self._jobs[source]

    def _begin(self, sources: Iterable[str], updates: bool = False) -> list[asyncio.Task[None]]:
        sources = [one for one in sources if not (one == INSTALLED and self._keeps_installed())]
        for source in sources:
            if source not in self._jobs:
                self._jobs[source] = asyncio.create_task(self._fetch(source, updates))
        return [self._jobs[source] for source in sources]

    async def _await(self, jobs: list[asyncio.Task[None]], seconds: float | None = None) -> None:
        if jobs:
            await asyncio.wait(jobs, timeout=seconds)

    async def follow(self) -> None:
        """Begin on the sources that are new in the file, and give way to new models of the user."""
        self._begin(s for s in self._sources if s not in self._parts and s not in self._failures)
        await self.publish()

    async def refresh(self, seconds: float | None = None) -> None:
        """Take up changes to the sources that have been got. This needs no network."""
        known = (one for one in self._sources if one in self._parts or one == INSTALLED)
        sound = (one for one in known if one not in self._failures)
        await self._await(self._begin(sound), seconds)

    async def complete(self) -> None:
        """Wait for every source, and try again those that have failed."""
        await self._await(self._begin(self._sources))

    async def provide(self, names: set[str], updates: bool = False) -> None:
        """Bring these models up to date. Only one that is missing waits for other sources."""
        await (self.complete() if updates else self.follow())
        config = self._file.config
        ours = names - directories_in(config.repository).keys()
        own = [source for source in self._sources if ours & self._parts.get(source, {}).keys()]
        await self._await(self._begin(own, updates))
        raise_any(_line(source, self._failures[source]) for source in self._failures.keys() & own)
        if ours - config.models().keys():
            await self.complete()
            if (absent := ours - config.models().keys()) and (problems := self.problems()):
                raise_any(
                    [f"there is no model {min(absent)!r}, and a source has failed.", *problems]
                )
