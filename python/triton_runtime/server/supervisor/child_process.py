"""Starting something again when it ends, after a pause that grows."""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from subprocess import TimeoutExpired

from psutil import Process

from triton_runtime.base.errors import Error
from triton_runtime.base.process import STDERR, Child, Command
from triton_runtime.base.waiting import wait_until
from triton_runtime.host import processes
from triton_runtime.server.supervisor.notifications import Notifications

log = logging.getLogger(__name__)

LONGEST_SECONDS = 60
FORGET_SECONDS = 300
FROZEN_SECONDS = 12
# After a longer gap between two looks, we may have been paused along with what we watch.
PAUSED_SECONDS = 10


class Backoff:
    """No pause for the first `free` times, then 1 s, doubling. A quiet stretch starts it afresh."""

    def __init__(self, free: int = 1, forget_seconds: float = FORGET_SECONDS) -> None:
        self._free, self._forget_seconds = free, forget_seconds
        self._count, self._quiet_since = 0, time.monotonic()

    def next_pause(self) -> float:
        is_recent = time.monotonic() - self._quiet_since < self._forget_seconds
        self._count = self._count + 1 if is_recent else 1
        doublings = min(self._count - self._free - 1, LONGEST_SECONDS)
        pause: float = 0 if doublings < 0 else min(2**doublings, LONGEST_SECONDS)
        self._quiet_since = time.monotonic() + pause
        return pause


class Thaw:
    """Kills processes that stay stopped, so that they are replaced like any that die."""

    def __init__(self) -> None:
        self._since: dict[Process, float] = {}
        self._looked_at = 0.0

    def end_frozen(self, watched: Iterable[Process]) -> None:
        now, stopped = time.monotonic(), filter(processes.is_stopped, watched)
        before = self._since if now < self._looked_at + PAUSED_SECONDS else {}
        self._since, self._looked_at = {one: before.get(one, now) for one in stopped}, now
        for process, since in self._since.items():
            if now - since > FROZEN_SECONDS:
                log.warning("%s is frozen, and is killed.", processes.label(process))
                processes.kill([process])


class ChildProcess:
    """A service that is started again when it ends. Its ports stay open meanwhile."""

    def __init__(self, title: str, command: Command) -> None:
        self._title, self._notifications = title, Notifications()
        environment = {**(command.environment or {}), "NOTIFY_SOCKET": self._notifications.address}
        self._command = replace(command, environment=environment)
        self._backoff, self._thaw = Backoff(), Thaw()
        self._restart_at: float | None = None
        self.child = self._start()

    def _start(self) -> Child:
        return self._command.start(STDERR, STDERR, self._notifications.descriptors)

    def _is_ready(self) -> bool:
        self._notifications.read(self.child.pid)
        return self._notifications.is_ready

    def await_start(self, seconds: float) -> None:
        if not wait_until(self._is_ready, seconds, 0.005, unless=self.child.has_ended):
            raise Error(f"{self._title} did not start. Its reason is above.")

    def tend(self) -> None:
        """Start it again if it has died or is frozen. This never waits for the start."""
        status = self.child.poll()
        self._notifications.read(self.child.pid)
        if status is None:
            self._thaw.end_frozen([Process(self.child.pid)])
            return
        if self._restart_at is None:
            pause = self._backoff.next_pause()
            ending = f"{self._title} ended with status {status}"
            log.warning("%s. Restarting it in %g s.", ending, pause)
            self._restart_at = time.monotonic() + pause
        if time.monotonic() >= self._restart_at:
            self.child, self._restart_at = self._start(), None

    def terminate(self) -> None:
        """Ask it to stop for good. New clients are then refused, rather than left waiting."""
        self._notifications.read(self.child.pid)
        self._notifications.close_descriptors()
        self.child.terminate()

    def await_end(self, seconds: float) -> None:
        with suppress(TimeoutExpired):
            self.child.wait(seconds)
