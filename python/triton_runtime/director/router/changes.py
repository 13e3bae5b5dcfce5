"""Loading and unloading a profile or one model. A change is announced, and outlives its client."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.text import Json
from triton_runtime.director.config import Placement
from triton_runtime.director.ledger import MODEL, ON_DEMAND, PROFILE, Holder
from triton_runtime.director.router import restarts
from triton_runtime.director.router.eviction import Eviction
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.loader import Loader, NoRoom
from triton_runtime.director.router.member import Member
from triton_runtime.director.router.progress import Progress, Report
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
        self._eviction, self._evicting = Eviction(fleet, self._loader), asyncio.Lock()
        self._running: set[asyncio.Task[Json]] = set()
        self.latest: dict[str, Progress] = {}
        """By profile."""

    def _begin(self, action: str, holder: Holder, work: Work) -> Change:
        publish, number = self._fleet.events.publish, next(self._numbers)
        about, progress = {"change": number, "action": action, **vars(holder)}, Progress(action)
        if holder.kind == PROFILE:
            self.latest[holder.name] = progress

        def report(member: Member, model: str, state: str, problem: str | None = None) -> None:
            publish("model", change=number, **progress.note(member.name, model, state, problem))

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
            progress.ended_at, progress.problem = time.monotonic(), ending.get("error")
            ending |= {**about, "models": list(progress.models.values())}
            ending["file_problem"] = self._fleet.file.problem
            publish(**ending)
            return ending

        publish("started", **about)
        self._running.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._running.discard)
        return Change({"event": "started", **about}, task)

    def load_profile(
        self, name: str, placement: Placement, checks_memory: bool, updates: bool
    ) -> Change:
        async def work(report: Report) -> None:
            if updates:
                await self._loader.needs([m for own in placement.values() for m in own], updates)
            await self._loader.load(Holder(PROFILE, name), placement, report, checks_memory)

        return self._begin("load", Holder(PROFILE, name), work)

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
        raise NoRoom(refusals)

    async def _place(
        self, holder: Holder, instance: str | None, checks_memory: bool, report: Report
    ) -> None:
        members = [] if instance else await self._choose(holder.name, checks_memory)
        chosen = [instance] if instance else [member.name for member in members]
        placement = {name: [holder.name] for name in chosen}
        await self._loader.load(holder, placement, report, checks_memory)

    def load_model(self, model: str, instance: str | None, checks_memory: bool) -> Change:
        holder = Holder(MODEL, model)
        return self._begin("load", holder, partial(self._place, holder, instance, checks_memory))

    async def _place_by_eviction(self, holder: Holder, report: Report) -> None:
        needs = await self._loader.needs([holder.name])
        while member := await self._eviction.make_room(needs, report):
            with suppress(NoRoom):  # Another load has taken it meanwhile.
                return await self._place(holder, member.name, True, report)
        return await self._place(holder, None, True, report)  # Its refusal says what is short.

    def load_on_demand(self, model: str) -> Change:
        holder = Holder(ON_DEMAND, model)

        async def work(report: Report) -> None:
            try:
                await self._place(holder, None, True, report)
            except NoRoom:
                async with self._evicting:
                    await self._place_by_eviction(holder, report)

        return self._begin("load", holder, work)

    def unload_model(self, model: str, instance: str | None) -> Change:
        async def work(report: Report) -> None:
            await self._fleet.refresh()
            asked = (member for member in self._fleet if instance in (None, member.name))
            having = [member for member in asked if model in self._fleet.occupants(member)]
            await self._loader.take_off(model, having, report)

        return self._begin("unload", Holder(MODEL, model), work)

    def restart(self) -> Change:
        """The router goes last, and only if it must, since that closes its port for a moment."""
        work = partial(restarts.restart_each, self._fleet, self._loader)
        is_outdated = restarts.router_is_outdated(self._fleet)
        name = "whole" if is_outdated else "instances"
        change = self._begin("restart", Holder("director", name), work)

        def end(task: asyncio.Task[Json]) -> None:
            if is_outdated and not task.cancelled() and task.result()["event"] == "done":
                restarts.stop_router()

        change.task.add_done_callback(end)
        return change

    async def catch_up(self) -> None:
        """At a start the instances load the sources' models as they were, which may be outdated."""
        stock = self._fleet.stock
        before = stock.editions()
        await stock.complete()
        changed = {
            name for name, edition in stock.editions().items() if edition != before.get(name)
        }
        for holder in list(self._ledger.holdings):
            held = self._ledger.holdings.get(holder, {})  # It may have been unloaded meanwhile.
            is_ours = held.keys() <= self._fleet.members.keys()
            if is_ours and any(not changed.isdisjoint(models) for models in held.values()):
                work = partial(self._loader.load, holder, held, checks_memory=True)
                await self._begin("load", holder, work).task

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
