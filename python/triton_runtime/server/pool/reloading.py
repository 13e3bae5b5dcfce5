"""Making a running deployment what its file and its sources now describe."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from triton_runtime.base.errors import Error, describe
from triton_runtime.deployment import Mode
from triton_runtime.repository.project import MODELS, PACKAGES, is_project
from triton_runtime.server.ledger import DEPLOYMENT, PROFILE, Holder, Ledger
from triton_runtime.server.model_set import ModelSet
from triton_runtime.server.model_set.snapshot import edition, files_under
from triton_runtime.server.pool.errors import ModelsFailed
from triton_runtime.server.pool.followed import FollowedFile
from triton_runtime.server.pool.group import InstanceGroup
from triton_runtime.server.pool.loader import Loader, LoadOptions
from triton_runtime.server.pool.progress import Report
from triton_runtime.server.pool.sources import SourceFetcher

log = logging.getLogger(__name__)

LoadModel = Callable[[Holder, LoadOptions, Report], Awaitable[None]]


class Reloader:
    def __init__(
        self,
        group: InstanceGroup,
        ledger: Ledger,
        models: ModelSet,
        loader: Loader,
        sources: SourceFetcher,
        file: FollowedFile,
        load_model: LoadModel,
    ) -> None:
        self._group, self._ledger, self._models, self._loader = group, ledger, models, loader
        self._sources, self._file, self._load_model = sources, file, load_model
        self._reloading = asyncio.Lock()
        self._problems: list[str] = []
        self.unloaded_by_operator: set[str] = set()
        """These stay unloaded through the edits that are watched, until a reload is asked for."""

    def watched_files(self) -> dict[object, str]:
        """Return the edition of the file, and of every file in the local sources. This blocks."""
        models, paths = self._models, list(self._file.paths)
        for root in models.local_directories():
            parts = [root / MODELS, root / PACKAGES] if is_project(root) else [root]
            paths += [root, *(path for part in parts for path in files_under(part))]
        return {path: edition(path.stat()) if path.is_file() else "" for path in paths}

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except (Error, OSError) as error:
            self._problems.append("\n".join(describe(error)))

    def _is_unwanted(self, holder: Holder, may_be_gone: bool) -> bool:
        deployment = self._group.deployment
        if holder.kind == PROFILE:
            return False
        if holder.name in self._models.offered():
            return holder.kind == DEPLOYMENT and not deployment.always_loads(holder.name)
        return may_be_gone and holder.name not in deployment.models

    async def _remove(self, report: Report) -> None:
        # While a source is silent, a model that seems to have gone may only be misspelt.
        may_be_gone = self._models.has_every_source()
        for holder in [who for who in self._ledger.holdings if self._is_unwanted(who, may_be_gone)]:
            async with self._loader.locking(held := self._ledger.holdings.get(holder, {})):
                await self._loader.release([holder], held, report)

    async def _update(self, options: LoadOptions, report: Report) -> None:
        await self._sources.find_stale()  # This one may have begun before the sources were fetched.
        await self._sources.find_stale()
        await self._group.refresh()
        snapshots = await self._group.snapshots(0)
        due = {model.name for one in snapshots for model, (_, is_stale) in one.models if is_stale}
        due.update(filter(self._models.is_stale, self._loader.in_use()))
        holdings = self._ledger.holdings
        # An ensemble comes before its steps, so that they change together.
        for holder in sorted(holdings, key=lambda who: -sum(map(len, holdings[who].values()))):
            held = self._ledger.holdings.get(holder, {})  # It may have been unloaded meanwhile.
            own = {name for names in held.values() for name in names}
            if due.isdisjoint(own) or not held.keys() <= self._group.instances.keys():
                continue
            placement = held if holder.kind == PROFILE else dict.fromkeys(held, (holder.name,))
            with self._noting_problems():
                await self._loader.load(holder, placement, options, report)

    async def _add(self, options: LoadOptions, report: Report) -> None:
        wanted = filter(self._group.deployment.always_loads, self._models.offered())
        for holder in [Holder(DEPLOYMENT, name) for name in wanted]:
            if holder not in self._ledger.holdings and holder.name not in self.unloaded_by_operator:
                with self._noting_problems():
                    await self._load_model(holder, options, report)

    async def _check_dormant(self) -> None:
        """Check the models that wait for a request, so that a fault shows now and not then."""
        deployment = self._group.deployment
        names = deployment.models if deployment.mode is Mode.DIRECTOR else self._models.offered()
        dormant = set(filter(deployment.is_on_demand, names)) - self._loader.in_use()
        if dormant := dormant & self._models.offered().keys():
            async with self._loader.staged(sorted(dormant), LoadOptions()) as staging:
                self._problems += staging.problems.values()

    async def reload(
        self, options: LoadOptions, report: Report, needs_sound_file: bool = True
    ) -> None:
        """Add, update and remove models. One that fails stays as it was, and the rest go ahead."""
        earlier = self._loader.in_use()

        def report_and_log(
            instance: str, model: str, state: str, problem: str | None = None
        ) -> None:
            report(instance, model, state, problem)
            before, states[instance, model] = states.get((instance, model)), state
            if state == "ready" and before in ("loading", "updating"):
                log.info("%s is %s.", model, "reloaded" if model in earlier else "loaded")
            elif state == "unloaded" and model in earlier:
                log.info("%s is unloaded.", model)

        states: dict[tuple[str, str], str] = {}
        async with self._reloading:
            await self._file.refresh()
            if self._file.problem and needs_sound_file:
                raise Error(self._file.problem)
            await self._sources.fetch_all(options.update)
            options = LoadOptions(options.checks_memory, is_tried_first=options.is_tried_first)
            self._problems = self._models.problem_lines()
            if self._models.has_every_source():
                self._problems += self._models.absent_tables()
            # Removals come first and additions last, since each may need the memory.
            await self._remove(report_and_log)
            await self._update(options, report_and_log)
            await self._add(options, report_and_log)
            await self._check_dormant()
            await self._sources.publish()
            if self._problems:
                raise ModelsFailed(self._problems)
