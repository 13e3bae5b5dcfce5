"""What can be asked for: a profile or one model, loaded or unloaded."""

import asyncio
import time
from functools import partial

from triton_runtime.director.config import Placement
from triton_runtime.director.ledger import MODEL, ON_DEMAND, PROFILE, Holder
from triton_runtime.director.router.change import Change, Report, Runner
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.loader import Loader
from triton_runtime.director.router.member import Member
from triton_runtime.gateway.failures import ApiError
from triton_runtime.repository.target import Target


class Changes:
    def __init__(self, fleet: Fleet, target: Target) -> None:
        self._fleet, self._ledger = fleet, fleet.ledger
        self._loader, self._begin = Loader(fleet, target), Runner(fleet).begin

    def load_profile(self, name: str, placement: Placement, checks_memory: bool) -> Change:
        holder = Holder(PROFILE, name)
        return self._begin(
            "load", holder, lambda say: self._loader.load(holder, placement, say, checks_memory)
        )

    def unload_profile(self, name: str, placement: Placement) -> Change:
        """`placement` is the file's, which covers a load that was cut short."""
        holder = Holder(PROFILE, name)

        async def work(report: Report) -> None:
            async with self._loader.locking([*placement, *self._ledger.holdings.get(holder, ())]):
                held = self._ledger.holdings.get(holder) or {
                    name: self._fleet.members[name].with_steps(models)
                    for name, models in placement.items()
                }
                passing = [Holder(ON_DEMAND, model) for models in held.values() for model in models]
                await self._loader.release([holder, *passing], held, report)

        return self._begin("unload", holder, work)

    async def _choose(self, model: str, checks_memory: bool) -> list[Member]:
        """Where it is, or else where it fits: a profile's choice, narrow and empty first."""
        needs = await self._loader.needs([model])
        await self._fleet.refresh()
        if having := [member for member in self._fleet if model in self._fleet.occupants(member)]:
            return having
        profiles = self._fleet.config.profiles.values()

        def rank(member: Member) -> tuple[object, ...]:
            is_named = any(model in profile.get(member.name, ()) for profile in profiles)
            width = len(member.instance.gpus) or 1.5  # One GPU, then the CPU, then several.
            return bool(member.problem), not is_named, width, len(self._fleet.occupants(member))

        refusals: list[str] = []
        for member in sorted(self._fleet, key=rank):
            if not (lines := await self._loader.objections({member: needs}, checks_memory)):
                return [member]
            refusals += lines
        raise ApiError(409, "\n".join(dict.fromkeys(refusals)))

    def load_model(
        self, holder: Holder, instance: str | None, checks_memory: bool = True
    ) -> Change:
        async def work(report: Report) -> None:
            chosen = (
                [instance]
                if instance
                else [m.name for m in await self._choose(holder.name, checks_memory)]
            )
            await self._loader.load(
                holder, {name: [holder.name] for name in chosen}, report, checks_memory
            )

        return self._begin("load", holder, work)

    def unload_model(self, model: str, instance: str | None) -> Change:
        own = (Holder(MODEL, model), Holder(ON_DEMAND, model))

        async def work(report: Report) -> None:
            await self._fleet.refresh()
            having = [
                m
                for m in self._fleet
                if model in self._fleet.occupants(m) and instance in (None, m.name)
            ]
            async with self._loader.locking(member.name for member in having):
                holders = {who for m in having for who in self._ledger.holders(m.name, model)}
                if others := sorted(holders - set(own)):
                    raise ApiError(
                        409, f"{model} stays, since the {others[0]} needs it. Unload that."
                    )
                await self._loader.release(
                    own, {m.name: self._with_steps(m, model) for m in having}, report
                )

        return self._begin("unload", own[0], work)

    def _with_steps(self, member: Member, model: str) -> list[str]:
        recorded = (
            self._ledger.holdings.get(Holder(kind, model), {}) for kind in (MODEL, ON_DEMAND)
        )
        return [
            *(name for held in recorded for name in held.get(member.name, ())),
            *member.with_steps([model]),
        ]

    def _is_idle(self, holder: Holder) -> bool:
        held, since = (
            self._ledger.holdings.get(holder, {}),
            time.monotonic() - self._fleet.config.idle_seconds,
        )
        members = [member for member in self._fleet if member.name in held]
        return bool(held) and not any(
            member.busy[model] or member.used_at.get(model, 0) > since
            for member in members
            for model in held[member.name]
            if model == holder.name or len(self._ledger.holders(member.name, model)) == 1
        )

    async def _retire(self, holder: Holder, report: Report) -> None:
        async with self._loader.locking(held := self._ledger.holdings.get(holder, {})):
            if self._is_idle(holder):  # A request may have come while we waited.
                await self._loader.release([holder], held, report)

    async def retire_idle(self) -> None:
        """Unload what was loaded on demand, and has had no request for a while."""
        while True:
            await asyncio.sleep(1)
            idle = [
                who for who in self._ledger.holdings if who.kind == ON_DEMAND and self._is_idle(who)
            ]
            await asyncio.gather(
                *(self._begin("unload", who, partial(self._retire, who)).task for who in idle)
            )
