"""Making room for a model that a request has asked for."""

import asyncio
import time
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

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


class Spare(NamedTuple):
    """A loaded model that no profile holds."""

    used_at: float
    model: str
    member: Member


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

    def _spares(self, member: Member, needed: Collection[str]) -> Iterator[Spare]:
        """A step leaves with its ensemble."""
        for one in self._rivals(member):
            steps = (step for found in one.models for step, _ in found.steps)
            staying = {*self._in_profiles(one), *steps, *(needed if one is member else ())}
            for model in one.loaded - staying:
                is_idle = model in one.ready and not one.busy[model]
                yield Spare(one.used_at[model] if is_idle else time.monotonic(), model, one)

    def _least_used(self, member: Member, needed: Collection[str]) -> Spare | None:
        return min(self._spares(member, needed), key=lambda spare: spare.used_at, default=None)

    async def _next_quiet(self, member: Member, needed: Collection[str]) -> Spare | None:
        """A model that is answering is waited for, and not cut."""
        deadline = time.monotonic() + REQUEST_SECONDS
        while (spare := self._least_used(member, needed)) and time.monotonic() < deadline:
            if spare.used_at < time.monotonic() - QUIET_SECONDS:
                return spare
            await asyncio.sleep(POLL_SECONDS)
        return None

    async def make_room(self, needs: Mapping[str, Needs], report: Report) -> Member | None:
        """The instance that now has room, if one can be given it."""
        able = [one for one in self._fleet if one.is_up() and await self._could_fit(one, needs)]
        oldest = {one: spare.used_at for one in able if (spare := self._least_used(one, needs))}
        if (member := min(oldest, key=oldest.__getitem__, default=None)) is None:
            return None
        while await self._loader.objections({member: needs}, checks_memory=True):
            if (spare := await self._next_quiet(member, needs)) is None:
                return None
            await self._loader.take_off(spare.model, [spare.member], report)
        return member
