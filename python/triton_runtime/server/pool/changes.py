"""Running a change, such as a load. It is announced to listeners, and outlives its client."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.text import Json
from triton_runtime.server.ledger import PROFILE, Holder
from triton_runtime.server.pool.errors import ChangeError
from triton_runtime.server.pool.events import Events
from triton_runtime.server.pool.progress import Progress, Report

log = logging.getLogger(__name__)

Work = Callable[[Report], Awaitable[None]]


@dataclass(frozen=True)
class Change:
    started: Json
    task: asyncio.Task[Json]

    async def outcome(self) -> Json:
        """Return the last event, or raise ChangeError."""
        ending = await asyncio.shield(self.task)
        if ending["event"] == "failed":
            raise ChangeError(ending["status"], ending["error"])
        return ending


def _status_of(error: Exception) -> int:
    if isinstance(error, ChangeError):
        return error.status
    return 400 if isinstance(error, Error) else 500


class Changes:
    def __init__(
        self, events: Events, shown: Callable[[str], str], closing: Callable[[], Awaitable[Json]]
    ) -> None:
        """`shown` rewrites a message for the user. `closing` gives fields for the last event."""
        self._events, self._shown, self._closing = events, shown, closing
        self._numbers = itertools.count(1)
        self._running: set[asyncio.Task[Json]] = set()
        self.latest: dict[str, Progress] = {}
        """The latest change of each profile."""

    def begin(self, action: str, holder: Holder, work: Work, is_logged: bool = True) -> Change:
        publish, number = self._events.publish, next(self._numbers)
        about, progress = {"change": number, "action": action, **vars(holder)}, Progress(action)
        if holder.kind == PROFILE:
            self.latest[holder.name] = progress

        def report(instance: str, model: str, state: str, problem: str | None = None) -> None:
            shown = problem and self._shown(problem)
            publish("model", change=number, **progress.note(instance, model, state, shown))

        async def run() -> Json:
            ending: Json = {"event": "done"}
            try:
                await work(report)
            except Exception as error:
                lines = describe(error) if isinstance(error, OSError) else [str(error)]
                problem = self._shown("\n".join(lines))
                ending = {"event": "failed", "status": _status_of(error), "error": problem}
                is_foreseen = isinstance(error, Error | OSError)
                if is_logged or not is_foreseen:
                    log.warning("%s of %s: %s", action, holder, problem, exc_info=not is_foreseen)
            else:
                if is_logged:
                    log.info("%sed %s", action, holder)
            ending |= await self._closing()
            progress.ended_at, progress.problem = time.monotonic(), ending.get("error")
            ending |= {**about, "models": list(progress.models.values())}
            publish(**ending)
            return ending

        publish("started", **about)
        self._running.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._running.discard)
        return Change({"event": "started", **about}, task)
