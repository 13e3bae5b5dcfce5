"""Starting something again when it ends, after a pause that grows."""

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

log = logging.getLogger(__name__)

LONGEST_SECONDS = 60
FORGET_SECONDS = 300


class Backoff:
    """No pause at first, then 1 s, doubling. A quiet stretch starts it afresh."""

    def __init__(self) -> None:
        self._pause, self._quiet_since = 0.0, time.monotonic()

    def next_pause(self) -> float:
        pause = self._pause if time.monotonic() - self._quiet_since < FORGET_SECONDS else 0
        self._pause = min(pause * 2 or 1, LONGEST_SECONDS)
        self._quiet_since = time.monotonic() + pause
        return pause


class Companion:
    """A process that listens on a port."""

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
            ending = f"{self._title} ended with status {status}"
            log.warning("%s. Restarting it in %g s.", ending, pause)
            self._restart_at = time.monotonic() + pause
        if time.monotonic() >= self._restart_at:
            self.child, self._restart_at = self._command.start(STDERR, STDERR), None

    def await_end(self, seconds: float) -> None:
        with suppress(TimeoutExpired):
            self.child.wait(seconds)
