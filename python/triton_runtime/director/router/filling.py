"""Getting each model of a plan to answer, with what the repository holds now."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from triton_runtime.base.errors import Error
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.member import Member
from triton_runtime.director.router.progress import Report
from triton_runtime.director.router.updates import Updates
from triton_runtime.repository.needs import Needs

# As many as Triton has threads for. More would only wait there, and use up their time.
LOADS_AT_ONCE = 4

Plan = Mapping[Member, Mapping[str, Needs]]
"""Each instance's models, with every ensemble after its steps."""


def _waves(needs: Mapping[str, Needs]) -> list[list[str]]:
    """Those that can load together, and then the rest in their order.

    An ensemble needs its steps, and vLLM measures its GPU's free memory as it starts.
    """
    together = [name for name, one in needs.items() if not (one.steps or one.share)]
    return [together, *([name] for name in needs if name not in together)]


class Filling:
    """The instances work side by side. After a failure, none starts on another model."""

    def __init__(self, fleet: Fleet, plan: Plan, report: Report, checks_memory: bool) -> None:
        self._fleet, self._plan, self._report = fleet, plan, report
        self._checks_memory, self._seconds = checks_memory, fleet.config.load_seconds
        self._updates = Updates(fleet.hashes, self._seconds)
        self._earlier = {member: fleet.occupants(member) for member in plan}
        self.added: dict[Member, list[str]] = {member: [] for member in plan}
        self.failures: list[str] = []

    async def _load(self, member: Member, model: str) -> None:
        if model not in member.ready:
            self._report(member, model, "loading")
            self.added[member] += [model] * (model not in self._earlier[member])
            await member.load(model, self._seconds)

    async def _update(self, member: Member, model: str) -> None:
        if await self._updates.is_due(member, model):
            self._report(member, model, "updating")
            twin = {member.instance: {model: self._plan[member][model]}}
            has_room = not await self._fleet.objections(twin, self._checks_memory)
            if not (has_room and await self._updates.beside(member, model)):
                await self._updates.in_its_place(member, model)
        elif not any(one.stubs for one in member.ready.get(model, ())):
            # Only Triton's log says when that was loaded, so Triton itself has a look too.
            await member.load(model, self._seconds)

    async def _attempt(
        self, step: Callable[[Member, str], Awaitable[None]], member: Member, model: str
    ) -> None:
        try:
            if not self.failures:
                await step(member, model)
        except Error as error:
            cause = f"{error}." + " What it had before still answers." * (model in member.ready)
            advice = f"See {self._fleet.config.log_of(member.name)}."
            self.failures.append(f"{model} did not load on {member.name}: {cause} {advice}")
            self._report(member, model, "failed", cause)

    async def _fill(self, member: Member) -> None:
        slots, updating = asyncio.Semaphore(LOADS_AT_ONCE), asyncio.Lock()

        async def bring(model: str) -> None:
            async with slots:
                await self._attempt(self._load, member, model)
            if model in self._earlier[member]:
                async with updating:  # Each needs room for a second copy.
                    await self._attempt(self._update, member, model)
            if not self.failures:
                self._report(member, model, "ready")

        for wave in _waves(self._plan[member]):
            await asyncio.gather(*map(bring, wave))

    async def run(self) -> None:
        await asyncio.gather(*map(self._fill, self._plan))
        await asyncio.gather(*(member.refresh() for member in self._plan))
        for member, models in () if self.failures else self._plan.items():
            lost = (model for model in models if model not in member.ready)
            self.failures += (f"{m} on {member.name} is {member.state_of(m)}." for m in lost)
