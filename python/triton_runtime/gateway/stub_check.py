"""Sending nothing to a stub that has just died, before even the supervisor has seen it.

One request that reaches it is enough for Triton never to free that copy of the model.
"""

import asyncio
from collections.abc import Callable, Collection

from psutil import Process

from triton_runtime.base.errors import Error
from triton_runtime.client import Control
from triton_runtime.gateway.failures import Recovering
from triton_runtime.host import processes, stubs
from triton_runtime.server.live import health


class StubCheck:
    def __init__(self, control: Control, server: Callable[[], Process | None]) -> None:
        self._control, self._server = control, server
        self._stubs: dict[str, list[stubs.Stub]] = {}

    def suspects(self, model: str) -> bool:
        """Quick enough for every request. A stub also ends when its model is updated."""
        if model not in self._stubs:
            return True
        return not all(processes.has_program(stub.process.pid) for stub in self._stubs[model])

    def progressed_at(self, model: str) -> float:
        """Return when one of the model's stubs last showed progress, or else 0."""
        return max((stub.progressed_at for stub in self._stubs.get(model, ())), default=0)

    def _living(self, parts: Collection[str], has_lost_one: bool) -> list[stubs.Stub]:
        if (server := self._server()) is None:
            return []
        for one in health.survey(self._control, server) if has_lost_one else ():
            if one.name in parts and one.state == health.DEAD:
                raise Recovering(one.name, one.problem or one.state)
        return [s for s in stubs.stubs_of(server) if any(f"/{name}/" in s.file for name in parts)]

    async def look(self, model: str, parts: Collection[str]) -> None:
        """Raises Recovering if one of the models that it is made of is dead."""
        try:
            self._stubs[model] = await asyncio.to_thread(self._living, parts, model in self._stubs)
        except Error:  # The request itself will find out why Triton does not answer.
            self._stubs.pop(model, None)
