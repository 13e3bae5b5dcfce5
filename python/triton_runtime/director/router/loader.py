"""Changing what instances hold, all or nothing, and with the ledger in step."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Protocol

from triton_runtime.base.errors import Error
from triton_runtime.director.catalog import read_models
from triton_runtime.director.config import Placement
from triton_runtime.director.ledger import MODEL, ON_DEMAND, PROFILE, Holder
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.member import Member, in_thread
from triton_runtime.director.router.placement import Arrivals, Vacancy, objections
from triton_runtime.director.router.updates import Updates
from triton_runtime.gateway.failures import ApiError
from triton_runtime.repository.backends import backend_of
from triton_runtime.repository.needs import Needs
from triton_runtime.repository.target import Target

COMEBACK_SECONDS = 30
# As many as Triton has threads for. More would only wait there, and use up their time.
LOADS_AT_ONCE = 4


class Report(Protocol):
    def __call__(self, member: Member, model: str, state: str, problem: str | None = None) -> None:
        """Tells of a model's new state on an instance."""


class NoRoom(ApiError):
    def __init__(self, lines: Iterable[str]) -> None:
        super().__init__(409, "\n".join(dict.fromkeys(lines)))


def _waves(needs: Mapping[str, Needs]) -> list[list[str]]:
    """Those that can load together, and then the rest in their order.

    An ensemble needs its steps, and vLLM measures its GPU's free memory as it starts.
    """
    together = [name for name, one in needs.items() if not (one.steps or one.share)]
    return [together, *([name] for name in needs if name not in together)]


class Loader:
    def __init__(self, fleet: Fleet, target: Target) -> None:
        self._fleet, self._ledger, self._target = fleet, fleet.ledger, target
        self._updates = Updates(fleet.hashes, fleet.config.load_seconds)

    async def read_needs(self, names: Sequence[str]) -> dict[str, Needs]:
        """With their steps, each before its ensemble. Raises Error if one cannot load."""

        def read() -> dict[str, Needs]:
            return {
                model.name: replace(backend_of(model).needs(model), steps=tuple(model.step_names))
                for model in read_models(self._fleet.config.repositories, self._target, names)
            }

        return await in_thread(read)

    async def needs(self, names: Sequence[str]) -> dict[str, Needs]:
        """Of what their sources have now. Only a model that is missing waits for a download."""
        stock = self._fleet.stock
        with suppress(Error):
            found = await self.read_needs(names)
            return await self.read_needs(names) if await stock.provide(found) else found
        await stock.complete()
        try:
            await stock.provide(found := await self.read_needs(names))
        except Error as error:
            raise Error("\n".join(dict.fromkeys([str(error), *stock.problems()]))) from None
        return found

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

    async def _objections(self, arrivals: Arrivals, checks_memory: bool) -> list[str]:
        occupants = {member.instance: self._occupants(member) for member in self._fleet}
        vacancy = Vacancy.now(await self._fleet.gpus()) if checks_memory else None
        return objections(arrivals, occupants, vacancy)

    async def objections(
        self, plan: Mapping[Member, Mapping[str, Needs]], checks_memory: bool
    ) -> list[str]:
        arrivals = {
            member.instance: {name: one for name, one in needs.items() if name not in member.loaded}
            for member, needs in plan.items()
        }
        return await self._objections(arrivals, checks_memory)

    async def _drop(self, member: Member, models: Sequence[str], report: Report) -> None:
        """`models` has each ensemble after its steps."""
        with member.refusing(models):
            for model in reversed(models):
                report(member, model, "unloading")
                await member.unload(model)
                report(member, model, "unloaded")

    async def _fill(
        self, plan: Mapping[Member, Mapping[str, Needs]], report: Report, checks_memory: bool
    ) -> None:
        """The instances work side by side. After a failure, none starts on another model."""
        failures: list[str] = []
        added: dict[Member, list[str]] = {member: [] for member in plan}
        known = {member: self._fleet.occupants(member) for member in plan}

        async def load(member: Member, model: str) -> None:
            if model not in member.ready:
                report(member, model, "loading")
                added[member] += [model] * (model not in known[member])
                await member.load(model, self._fleet.config.load_seconds)

        async def update(member: Member, model: str) -> None:
            if model not in known[member]:
                return
            if await self._updates.is_due(member, model):
                report(member, model, "updating")
                twin = {member.instance: {model: plan[member][model]}}
                has_room = not await self._objections(twin, checks_memory)
                if not (has_room and await self._updates.beside(member, model)):
                    await self._updates.in_its_place(member, model)
            elif not any(one.stubs for one in member.ready.get(model, ())):
                # Only Triton's log says when that was loaded, so Triton itself has a look too.
                await member.load(model, self._fleet.config.load_seconds)

        async def take(
            step: Callable[[Member, str], Awaitable[None]], member: Member, model: str
        ) -> None:
            try:
                if not failures:
                    await step(member, model)
            except Error as error:
                kept = " What it had before still answers." * (model in member.ready)
                cause = f"{model} did not load on {member.name}: {error}.{kept}"
                failures.append(f"{cause} See {self._fleet.config.log_of(member.name)}.")
                report(member, model, "failed", f"{error}.{kept}")

        async def fill(member: Member) -> None:
            slots, updating = asyncio.Semaphore(LOADS_AT_ONCE), asyncio.Lock()

            async def bring(model: str) -> None:
                async with slots:
                    await take(load, member, model)
                async with updating:  # Each needs room for a second copy.
                    await take(update, member, model)
                if not failures:
                    report(member, model, "ready")

            for wave in _waves(plan[member]):
                await asyncio.gather(*map(bring, wave))

        await asyncio.gather(*map(fill, plan))
        for member, models in plan.items():
            await member.refresh()
            for model in () if failures else models:
                if model not in member.ready:
                    failures.append(f"{model} on {member.name} is {member.state_of(model)}.")
        if failures:
            await self._drop_all(added, report)
            failures += ["What this load had added is unloaded again."] * any(added.values())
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
                raise NoRoom(lines)
            added = {m: [n for n in plan[m] if n not in self._fleet.occupants(m)] for m in plan}
            await self._fill(plan, report, checks_memory)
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
