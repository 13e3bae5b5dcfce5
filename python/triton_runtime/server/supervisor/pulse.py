"""Telling a server that has stopped answering from one that is only busy or loading."""

import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from triton_runtime.base.errors import Error
from triton_runtime.client.http import Refused
from triton_runtime.host import processes, stubs
from triton_runtime.host.ports import Endpoint
from triton_runtime.server.live.readiness import listens
from triton_runtime.server.supervisor.hangs import Hangs
from triton_runtime.server.supervisor.server import DRAIN_MARGIN_SECONDS, ServerProcess

PAUSE_SECONDS = 1.5
SILENT_SECONDS = 10
# The least that a busy one gets, however short TRITON_HANG_TIMEOUT is.
BUSY_SECONDS = 60
# An idle Triton takes well under this share of one core.
BUSY_SHARE = 0.02


class _Work(NamedTuple):
    at: float
    cpu_seconds: float
    disk_bytes: int


class Pulse:
    """It looks from a thread of its own, since each question may take seconds."""

    def __init__(self, server: ServerProcess, hang_seconds: float) -> None:
        self._server, self._process = server, server.process
        self._hang_seconds, self._hangs = hang_seconds, Hangs(server, hang_seconds)
        self._answered_at, self._is_over = time.time(), threading.Event()
        self._silence: list[_Work] = []
        self.fault: str | None = None
        self.hung: dict[str, str] = {}
        threading.Thread(target=self._keep_looking, daemon=True).start()

    @property
    def is_silent(self) -> bool:
        return bool(self._silence)

    def _silent_endpoint(self) -> Endpoint | None:
        try:
            self._server.client.version()
        except Refused:
            pass
        except Error:
            return self._server.endpoint
        others = (one for one in self._server.invocation.endpoints if one != self._server.endpoint)
        return next((one for one in others if not one.accepts()), None)

    def _work(self) -> _Work:
        disk = processes.seen(lambda: self._process.io_counters().read_bytes, 0)
        return _Work(time.monotonic(), sum(self._process.cpu_times()[:2]), disk)

    def _is_loading(self) -> bool:
        """The stubs are the only witness if Triton's log is turned down."""
        starts = (processes.started_at(stub.process.pid) for stub in stubs.stubs_of(self._process))
        return bool(self._server.transcript.loading) or any(at > self._answered_at for at in starts)

    def _is_busy(self) -> bool:
        """With no descriptor left, it only spins."""
        now = self._silence[-1]
        then = next(one for one in reversed(self._silence) if one.at <= now.at - SILENT_SECONDS)
        has_run = now.cpu_seconds - then.cpu_seconds > BUSY_SHARE * (now.at - then.at)
        has_room = self._process.num_fds() < self._process.rlimit(psutil.RLIMIT_NOFILE)[0]
        return has_room and (has_run or now.disk_bytes > then.disk_bytes)

    def _judge(self, endpoint: Endpoint) -> str | None:
        seconds = self._silence[-1].at - self._silence[0].at
        # One failure proves nothing, since we may have been paused too, with the whole container.
        if seconds < SILENT_SECONDS or len(self._silence) <= 2:
            return None
        if processes.is_stopped(self._process):
            return "Triton is frozen"
        if self._server.transcript.is_stopping:
            is_late = seconds > self._server.invocation.exit_seconds + DRAIN_MARGIN_SECONDS
            return "Triton was told to stop, and is stuck" if is_late else None
        if not listens(self._process, endpoint):
            return f"Triton no longer listens for {endpoint.protocol}"
        is_past_excuses = self._hang_seconds and seconds > max(self._hang_seconds, BUSY_SECONDS)
        if self._is_loading() or (self._is_busy() and not is_past_excuses):
            return None
        return f"Triton's {endpoint.protocol} has not answered for {seconds:.0f} s"

    def _look(self) -> None:
        before = self._work()
        if endpoint := self._silent_endpoint():
            self._silence = [*(self._silence or [before]), self._work()]
            self.fault = self._judge(endpoint)
        else:
            self._silence, self._answered_at = [], time.time()
            self.hung = self._hangs.look()

    def _keep_looking(self) -> None:
        while not (self.fault or self._is_over.wait(PAUSE_SECONDS)):
            with suppress(Error, psutil.Error):  # The watch sees for itself if it has ended.
                self._look()

    def stop(self) -> None:
        self._is_over.set()
