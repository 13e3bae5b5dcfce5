"""A process that listens on a port, and is started again when it ends."""

import logging
import time
from contextlib import suppress
from functools import partial
from subprocess import TimeoutExpired

from psutil import Process

from triton_runtime.base.errors import Error
from triton_runtime.base.process import STDERR, Command
from triton_runtime.base.waiting import wait_until
from triton_runtime.host.ports import Endpoint
from triton_runtime.serving.live.readiness import listens
from triton_runtime.serving.supervisor.backoff import Backoff

log = logging.getLogger(__name__)


class Companion:
    def __init__(self, title: str, command: Command, endpoint: Endpoint) -> None:
        self._title, self._command, self._endpoint = title, command, endpoint
        self._backoff = Backoff()
        self._restart_at: float | None = None
        self.child = command.start(STDERR, STDERR)

    def await_start(self, seconds: float) -> None:
        process, has_ended = Process(self.child.pid), self.child.has_ended
        if not wait_until(partial(listens, process, self._endpoint), seconds, unless=has_ended):
            raise Error(f"{self._title} did not start. Its reason is above.")

    def tend(self) -> None:
        """Start it again if it has died. This never waits."""
        if (status := self.child.poll()) is None:
            return
        if self._restart_at is None:
            pause = self._backoff.next_pause()
            log.warning(
                "%s ended with status %s. Restarting it in %g s.", self._title, status, pause
            )
            self._restart_at = time.monotonic() + pause
        if time.monotonic() >= self._restart_at:
            self.child, self._restart_at = self._command.start(STDERR, STDERR), None

    def await_end(self, seconds: float) -> None:
        with suppress(TimeoutExpired):
            self.child.wait(seconds)
