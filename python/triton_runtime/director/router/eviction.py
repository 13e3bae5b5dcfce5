"""Making room for a model that a request has asked for."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence

from triton_runtime.base.errors import Error
from triton_runtime.director.ledger import PROFILE
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.loader import Loader
from triton_runtime.director.router.member import POLL_SECONDS, REQUEST_SECONDS, Member
from triton_runtime.director.router.placement import Vacancy, objections
from triton_runtime.director.router.progress import Report
from triton_runtime.repository.needs import Needs

# A model that has only just answered is probably about to be asked again.
QUIET_SECONDS = 1


class Eviction:
    def __init__(self, fleet: Fleet, loader: Loader) -> None:
        self._fleet, self._ledger, self._loader = fleet, fleet.ledger, loader

    def _rivals(self, member: Member) -> list[Member]:
        """Those whose models take the same memory: of a GPU, or else of the host."""
        own = member.instance
        return [
            other
            for other in self._fleet
            if other is member or own.shares_gpu(other.instance) or not own.gpus
        ]

    def _in_profiles(self, member: Member) -> list[str]:
        held = self._ledger.holdings
        return [m for who in held if who.kind == PROFILE for m in held[who].get(member.name, ())]

    async def _could_fit(self, member: Member, needs: Mapping[str, Needs]) -> bool:
        """With only the profiles' models beside it. Otherwise nothing is unloaded for it."""
        staying = {one.instance: self._in_profiles(one) for one in self._rivals(member)}
        try:
            plan = {
                one: await self._loader.read_needs(staying[one]) for one in staying if staying[one]
            }
        except Error:  # One of those has gone from the repository, and its size is unknown.
            plan = {}
        plan[member.instance] = {**plan.get(member.instance, {}), **needs}
        return not objections(plan, staying, Vacancy.of_empty(await self._fleet.gpus()))

    def _spare(self, member: Member, needed: Sequence[str]) -> Iterator[tuple[float, str, Member]]:
        """Each with when it was last used. A step leaves with its ensemble."""
        for one in self._rivals(member):
            steps = (step for found in one.models for step, _ in found.steps)
            staying = {*self._in_profiles(one), *steps, *(needed if one is member else ())}
            for model in one.ready.keys() - staying:
                yield time.monotonic() if one.busy[model] else one.used_at[model], model, one

    def _least_used(
        self, member: Member, needed: Sequence[str]
    ) -> tuple[float, str, Member] | None:
        return min(self._spare(member, needed), key=lambda spare: spare[:2], default=None)

    async def make_room(self, needs: Mapping[str, Needs], report: Report) -> Member | None:
        """The instance that now has room. A model that is answering is waited for, and not cut."""
        able = [one for one in self._fleet if one.is_up() and await self._could_fit(one, needs)]
        oldest = {one: found[0] for one in able if (found := self._least_used(one, list(needs)))}
        if (member := min(oldest, key=oldest.__getitem__, default=None)) is None:
            return None
        deadline = time.monotonic() + REQUEST_SECONDS
        while await self._loader.objections({member: needs}, checks_memory=True):
            while (spare := self._least_used(member, list(needs))) and time.monotonic() < deadline:
                if spare[0] < time.monotonic() - QUIET_SECONDS:
                    break
                await asyncio.sleep(POLL_SECONDS)
            else:
                return None
            await self._loader.take_off(spare[1], [spare[2]], report)
        return member
