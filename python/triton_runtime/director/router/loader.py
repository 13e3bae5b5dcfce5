"""Changing what instances hold, all or nothing, and with the ledger in step."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from triton_runtime.base.errors import Error
from triton_runtime.director.catalog import read_models
from triton_runtime.director.config import Placement
from triton_runtime.director.ledger import MODEL, PROFILE, Holder
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.member import Member, in_thread
from triton_runtime.director.router.placement import objections
from triton_runtime.gateway.failures import ApiError
from triton_runtime.repository.backends import backend_of
from triton_runtime.repository.needs import Needs
from triton_runtime.repository.target import Target

COMEBACK_SECONDS = 30

Report = Callable[[Member, str, str], None]
"""Tells of a model's new state on an instance."""


class Loader:
    def __init__(self, fleet: Fleet, target: Target) -> None:
        self._fleet, self._ledger, self._target = fleet, fleet.ledger, target

    async def needs(self, names: Sequence[str]) -> dict[str, Needs]:
        """With their steps, each before its ensemble. Raises Error if one cannot load."""

        def read() -> dict[str, Needs]:
            models = read_models(self._fleet.config.repository, self._target, names)
            return {model.name: backend_of(model).needs(model) for model in models}

        return await in_thread(read)

    @asynccontextmanager
    async def locking(self, names: Iterable[str]) -> AsyncIterator[None]:
        """With those that share their GPUs, and always in the file's order."""
        own = [self._fleet.members[name].instance for name in names if name in self._fleet.members]
        near = [m for m in self._fleet if m.instance in own or any(map(m.instance.shares_gpu, own))]
        async with AsyncExitStack() as held:
            for member in near:
                await held.enter_async_context(member.changing)
            await asyncio.gather(*(member.refresh() for member in near))
            yield

    def _occupants(self, member: Member) -> list[str]:
        """For a message."""
        names = sorted(self._fleet.occupants(member))
        holders = {name: self._ledger.holders(member.name, name) for name in names}
        return [f"{name} for {held[0]}" if held else name for name, held in holders.items()]

    async def objections(
        self, plan: Mapping[Member, Mapping[str, Needs]], checks_memory: bool
    ) -> list[str]:
        arrivals = {
            member.instance: {name: one for name, one in needs.items() if name not in member.loaded}
            for member, needs in plan.items()
        }
        occupants = {member.instance: self._occupants(member) for member in self._fleet}
        return objections(arrivals, occupants, await self._fleet.gpus() if checks_memory else None)

    async def _drop(self, member: Member, models: Sequence[str], report: Report) -> None:
        """`models` has each ensemble after its steps."""
        with member.refusing(models):
            for model in reversed(models):
                report(member, model, "unloading")
                await member.unload(model)
                report(member, model, "unloaded")

    async def _fill(
        self, plan: Mapping[Member, Iterable[str]], report: Report, reloads: bool
    ) -> None:
        """The instances work side by side. After a failure, none starts on another model."""
        failures: list[str] = []
        added: dict[Member, list[str]] = {member: [] for member in plan}

        async def fill(member: Member) -> None:
            for model in itertools.takewhile(lambda _: not failures, plan[member]):
                try:
                    if reloads or model not in member.ready:
                        report(member, model, "loading")
                        added[member] += [model] * (model not in self._fleet.occupants(member))
                        await member.load(model, self._fleet.config.load_seconds)
                    report(member, model, "ready")
                except Error as error:
                    log_file = self._fleet.config.logs / f"{member.name}.log"
                    cause = f"{model} did not load on {member.name}: {error}."
                    failures.append(f"{cause} See {log_file}.")
                    report(member, model, "failed")

        await asyncio.gather(*map(fill, plan))
        for member, models in plan.items():
            await member.refresh()
            for model in () if failures else models:
                if model not in member.ready:
                    failures.append(f"{model} on {member.name} is {member.state_of(model)}.")
        if failures:
            await self._drop_all(added, report)
            failures.append("What this load had added is unloaded again.")
            raise ApiError(400, "\n".join(failures))

    async def _drop_all(self, added: Mapping[Member, Sequence[str]], report: Report) -> None:
        await asyncio.gather(*(self._drop(one, models, report) for one, models in added.items()))

    async def load(
        self, holder: Holder, placement: Placement, report: Report, checks_memory: bool
    ) -> None:
        plan = {self._fleet.members[name]: await self.needs(placement[name]) for name in placement}
        async with self.locking([*placement, *self._ledger.holdings.get(holder, ())]):
            for member in plan:
                if not await member.until(member.is_up, COMEBACK_SECONDS):
                    raise ApiError(503, f"{member.name} is down: {member.problem}. See its log.")
            if lines := await self.objections(plan, checks_memory):
                raise ApiError(409, "\n".join(lines))
            added = {m: [n for n in plan[m] if n not in self._fleet.occupants(m)] for m in plan}
            await self._fill(plan, report, reloads=holder.kind == MODEL)
            before = self._ledger.holdings.get(holder, {})
            # A model's holder gathers instances. A profile is what its file now says.
            held = {} if holder.kind == PROFILE else dict(before)
            held |= {member.name: list(plan[member]) for member in plan}
            try:
                self._ledger.record({holder: held})
            except OSError:
                await self._drop_all(added, report)
                raise
            outdated = {n: [m for m in before[n] if m not in held.get(n, ())] for n in before}
            await self._drop_unheld(outdated, report)

    async def _drop_unheld(self, placement: Placement, report: Report) -> None:
        unheld: dict[Member, list[str]] = {}
        for member in self._fleet:
            for model in dict.fromkeys(placement.get(member.name, ())):
                if self._ledger.holders(member.name, model):
                    report(member, model, "kept")
                else:
                    unheld.setdefault(member, []).append(model)
        await self._drop_all(unheld, report)

    async def release(
        self, holders: Sequence[Holder], placement: Placement, report: Report
    ) -> None:
        """Take the holders off these instances: in the ledger first, so nothing restores them."""
        held = {who: self._ledger.holdings.get(who, {}) for who in holders}
        self._ledger.record(
            {who: {n: m for n, m in own.items() if n not in placement} for who, own in held.items()}
        )
        await self._drop_unheld(placement, report)
