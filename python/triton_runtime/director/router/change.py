"""Running a load or unload: it is announced, and it outlives its client."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.text import Json
from triton_runtime.director.ledger import Holder
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.member import Member
from triton_runtime.gateway.failures import ApiError

log = logging.getLogger(__name__)

Report = Callable[[Member, str, str], None]
"""Tells of a model's new state on an instance."""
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


class Runner:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._numbers = fleet, itertools.count(1)
        self._running: set[asyncio.Task[Json]] = set()

    def begin(self, action: str, holder: Holder, work: Work) -> Change:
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
