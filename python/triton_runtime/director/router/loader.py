"""Changing what instances hold, all or nothing, and with the ledger in step."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial

from triton_runtime.director.catalog import members_of, read_models
from triton_runtime.director.config import Placement
from triton_runtime.director.ledger import MODEL, ON_DEMAND, PROFILE, Holder
from triton_runtime.director.router.filling import Filling, Plan
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.member import Member, in_thread
from triton_runtime.director.router.progress import Report
from triton_runtime.gateway.failures import ApiError
from triton_runtime.repository.backends import backend_of
from triton_runtime.repository.needs import Needs
from triton_runtime.repository.target import Target

COMEBACK_SECONDS = 30


class NoRoom(ApiError):
    def __init__(self, lines: Iterable[str]) -> None:
        super().__init__(409, "\n".join(dict.fromkeys(lines)))


class Loader:
    def __init__(self, fleet: Fleet, target: Target) -> None:
        self._fleet, self._ledger, self._target = fleet, fleet.ledger, target

    async def read_needs(self, names: Sequence[str]) -> dict[str, Needs]:
        """With their steps, each before its ensemble. Raises Error if one cannot load."""

        def read() -> dict[str, Needs]:
            return {
                model.name: replace(backend_of(model).needs(model), steps=tuple(model.step_names))
                for model in read_models(self._fleet.config.repositories, self._target, names)
            }

        return await in_thread(read)

    async def needs(self, names: Sequence[str], updates: bool = False) -> dict[str, Needs]:
        """Of what their sources have now. With `updates`, the remote ones are asked too."""
        repositories = self._fleet.config.repositories
        members = await in_thread(partial(members_of, repositories, names))
        await self._fleet.stock.provide(members, updates)
        return await self.read_needs(names)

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

    async def objections(self, plan: Plan, checks_memory: bool) -> list[str]:
        arrivals = {
            member.instance: {name: one for name, one in needs.items() if name not in member.loaded}
            for member, needs in plan.items()
        }
        return await self._fleet.objections(arrivals, checks_memory)

    async def _drop(self, member: Member, models: Sequence[str], report: Report) -> None:
        """`models` has each ensemble after its steps."""
        with member.refusing(models):
            for model in reversed(models):
                report(member, model, "unloading")
                await member.unload(model)
                report(member, model, "unloaded")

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
                raise NoRoom(lines)
            await (filling := Filling(self._fleet, plan, report, checks_memory)).run()
            if filling.failures:
                await self._drop_all(filling.added, report)
                undone = ["What this load had added is unloaded again."] * any(
                    filling.added.values()
                )
                raise ApiError(400, "\n".join([*filling.failures, *undone]))
            before = self._ledger.holdings.get(holder, {})
            # A model's holder gathers instances. A profile is what its file now says.
            held = {} if holder.kind == PROFILE else dict(before)
            held |= {member.name: list(plan[member]) for member in plan}
            try:
                self._ledger.record({holder: held})
            except OSError:
                await self._drop_all(filling.added, report)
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

    async def take_off(self, model: str, members: Sequence[Member], report: Report) -> None:
        """With the steps that only it needs. Raises if a profile or an ensemble holds it."""
        own = (Holder(MODEL, model), Holder(ON_DEMAND, model))
        async with self.locking(member.name for member in members):
            holders = {who for one in members for who in self._ledger.holders(one.name, model)}
            if others := sorted(holders - set(own)):
                raise ApiError(409, f"{model} stays, since the {others[0]} needs it. Unload that.")
            recorded = [self._ledger.holdings.get(who, {}) for who in own]
            leaving = {}
            for member in members:
                steps = (name for held in recorded for name in held.get(member.name, ()))
                leaving[member.name] = [*steps, *member.with_steps([model])]
            await self.release(own, leaving, report)
