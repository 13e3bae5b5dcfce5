"""Loading and unloading a profile or one model. A change is announced, and outlives its client."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.text import Json
from triton_runtime.director.config import Placement
from triton_runtime.director.ledger import MODEL, ON_DEMAND, PROFILE, Holder
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.loader import Loader, Report
from triton_runtime.director.router.member import Member
from triton_runtime.gateway.failures import ApiError
from triton_runtime.repository.target import Target

log = logging.getLogger(__name__)

Work = Callable[[Report], Awaitable[None]]


@dataclass(frozen=True)
class Change:
    started: Json
    task: asyncio.Task[Json]

    async def outcome(self) -> Json:
        """Raises ApiError."""
        ending = await asyncio.shield(self.task)
        if ending["event"] == "failed":
            raise ApiError(ending["status"], ending["error"])
        return ending


class Changes:
    def __init__(self, fleet: Fleet, target: Target) -> None:
        self._fleet, self._ledger = fleet, fleet.ledger
        self._loader, self._numbers = Loader(fleet, target), itertools.count(1)
        self._running: set[asyncio.Task[Json]] = set()

    def _begin(self, action: str, holder: Holder, work: Work) -> Change:
        publish, number = self._fleet.events.publish, next(self._numbers)
        about = {"change": number, "action": action, **vars(holder)}
        states: dict[tuple[str, str], Json] = {}

        def report(member: Member, model: str, state: str) -> None:
            entry = {"instance": member.name, "model": model, "state": state}
            states[member.name, model] = entry
            publish("model", change=number, **entry)

        async def run() -> Json:
            ending: Json = {"event": "done"}
            try:
                await work(report)
                await self._fleet.report_memory()
            except Exception as error:
                is_foreseen = isinstance(error, ApiError | Error | OSError)
                lines = describe(error) if isinstance(error, OSError) else [str(error)]
                status = 400 if isinstance(error, Error) else 500
                status = error.status if isinstance(error, ApiError) else status
                ending = {"event": "failed", "status": status, "error": "\n".join(lines)}
                log.warning("%s of %s: %s", action, holder, lines[0], exc_info=not is_foreseen)
            else:
                log.info("%sed %s", action, holder)
            ending |= {**about, "models": list(states.values())}
            publish(**ending)
            return ending

        publish("started", **about)
        self._running.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._running.discard)
        return Change({"event": "started", **about}, task)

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
            members = [] if instance else await self._choose(holder.name, checks_memory)
            chosen = [instance] if instance else [member.name for member in members]
            placement = {name: [holder.name] for name in chosen}
            await self._loader.load(holder, placement, report, checks_memory)

        return self._begin("load", holder, work)

    def unload_model(self, model: str, instance: str | None) -> Change:
        own = (Holder(MODEL, model), Holder(ON_DEMAND, model))

        async def work(report: Report) -> None:
            await self._fleet.refresh()
            asked = (member for member in self._fleet if instance in (None, member.name))
            having = [member for member in asked if model in self._fleet.occupants(member)]
            async with self._loader.locking(member.name for member in having):
                holders = {who for m in having for who in self._ledger.holders(m.name, model)}
                if others := sorted(holders - set(own)):
                    cause = f"{model} stays, since the {others[0]} needs it."
                    raise ApiError(409, f"{cause} Unload that.")
                recorded = [self._ledger.holdings.get(who, {}) for who in own]
                leaving = {}
                for member in having:
                    steps = (name for held in recorded for name in held.get(member.name, ()))
                    leaving[member.name] = [*steps, *member.with_steps([model])]
                await self._loader.release(own, leaving, report)

        return self._begin("unload", own[0], work)

    def _is_idle(self, holder: Holder) -> bool:
        held = self._ledger.holdings.get(holder, {})
        since = time.monotonic() - self._fleet.config.idle_seconds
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
            idle = filter(self._is_idle, [w for w in self._ledger.holdings if w.kind == ON_DEMAND])
            changes = [self._begin("unload", who, partial(self._retire, who)) for who in idle]
            await asyncio.gather(*(change.task for change in changes))
