"""Staying as Triton's parent: seeing it start, repairing it, and clearing up after it."""

import logging
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from types import FrameType

from psutil import Process

from triton_runtime.base import process
from triton_runtime.base.errors import Error
from triton_runtime.base.outlet import Outlet, service_log
from triton_runtime.base.process import STOP_SIGNALS, Child, Command
from triton_runtime.base.waiting import wait_until
from triton_runtime.host import kernel, private, processes, stubs
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.launch import Launch
from triton_runtime.host.sockets import Sockets
from triton_runtime.serving.live.bulletin import Board
from triton_runtime.serving.live.readiness import Readiness
from triton_runtime.serving.supervisor.companion import Backoff, Companion
from triton_runtime.serving.supervisor.server import ServerProcess
from triton_runtime.serving.supervisor.systemd import Systemd, for_children
from triton_runtime.serving.supervisor.transcript import Line
from triton_runtime.serving.supervisor.watch import Watch
from triton_runtime.settings import Starting

log = logging.getLogger(__name__)

START_SECONDS = 600
SWEEP_GRACE_SECONDS = 3
OTHER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)


class _Stopping(BaseException):
    """Raised by a signal, so that it ends whatever the main thread is waiting for."""


class Onlooker:
    """What a command that supervises may add. Only `on_output` is called from another thread."""

    def on_output(self, line: Line, outlet: Outlet) -> None:
        line.pass_to(outlet)

    def on_ready(self, server: ServerProcess) -> bool:
        """After the first start. Returns whether to go on serving."""
        return True

    def on_tick(self, server: ServerProcess) -> None:
        """The server is not watched until this returns."""

    def on_stop(self) -> None:
        """Before requests are let finish."""


class Supervisor:
    def __init__(
        self,
        arguments: Sequence[str],
        settings: Starting,
        environment: Mapping[str, str],
        front: Sequence[str] = (),
        wanted: Callable[[], set[str]] | None = None,
        onlooker: Onlooker | None = None,
    ) -> None:
        """`front` is the gateway's command line, which runs if the plan has given it ports.

        `wanted` names the models to restore and repair, in place of all that were loaded.
        """
        self._front, self._wanted, self._onlooker = front, wanted, onlooker or Onlooker()
        self._gateway: Companion | None = None
        self._invocation, self._settings = Invocation(arguments), settings
        self._environment, self._systemd = for_children(environment), Systemd(settings)
        self._board = Board()
        self._content = getattr(Launch.marked_in(environment), "content", {})
        self._seconds = settings.timeout or START_SECONDS
        self._server: ServerProcess | None = None
        self._is_serving = self._is_stopping = False
        # A shell may have left us some, such as the tee that writes our log.
        self._strangers = processes.children(Process())

    def _children(self) -> list[Child]:
        return [part.child for part in (self._gateway, self._server) if part]

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if number in STOP_SIGNALS and not self._is_stopping:
            self._is_stopping = True
            raise _Stopping
        if self._server and number not in STOP_SIGNALS:
            self._server.child.send_signal(number)
        elif number == signal.SIGINT:  # A second Ctrl-C.
            for child in self._children():
                child.kill()

    def _marked(self, content: Mapping[str, str]) -> dict[str, str]:
        return Launch.now(content, self._board.descriptor).mark(self._environment)

    def _start(self, outlet: Outlet, *more: str) -> ServerProcess:
        command = Command([*self._invocation.arguments, *more], self._marked(self._content))
        self._content = {}  # By a restart, other content may have been published.
        self._server = ServerProcess(command, lambda line: self._onlooker.on_output(line, outlet))
        # Triton listens only after its loads. With --exit-on-error=false it may never be ready.
        readiness = Readiness(lambda: True, self._server.endpoint, self._settings)
        self._server.await_start(readiness, self._seconds, self._tend)
        return self._server

    def _tend(self) -> None:
        """Keep the gateway running, and collect the orphans that have ended."""
        self._systemd.feed_watchdog()
        if self._gateway and self._is_serving:
            self._gateway.tend()
        processes.reap({child.pid for child in self._children()})

    def _tick(self) -> None:
        self._tend()
        if self._server:
            self._onlooker.on_tick(self._server)

    def _clear(self) -> None:
        """Kill all that the server started, whose orphans become our children."""
        for _ in range(3):  # One may fork while we look.
            own = [found for found in processes.children(Process()) if found not in self._strangers]
            own = [one for one in own if not self._gateway or one.pid != self._gateway.child.pid]
            processes.kill([member for root in own for member in processes.tree(root)])
        if self._server:
            self._server.finish()
            self._server = None
        self._tend()
        prefix = self._invocation.backend_option(stubs.REGION_OPTION)
        stubs.remove_regions(prefix or stubs.REGION_PREFIX)

    def _restart(self, outlet: Outlet, fault: str, pauses: Backoff) -> ServerProcess:
        """Once an attempt has failed, a model that no longer loads is left out of the next."""
        more: tuple[str, ...] = ()
        while True:
            self._clear()
            pause = pauses.next_pause()
            log.warning("%s. Restarting Triton in %g s.", fault.rstrip("."), pause)
            self._board.post(restarts=self._board.now.restarts + 1)
            self._systemd.notify("STATUS=restarting")
            wait_until(self._tend, pause, 0.25)
            try:
                return self._start(outlet, *more)
            except Error as error:
                fault, more = str(error), ("--exit-on-error=false",)

    def _keep_serving(self, outlet: Outlet) -> None:
        """Returns when someone else has stopped the server cleanly."""
        if held := Sockets.marked_in(self._environment).held:
            command = Command(self._front, self._marked({}))
            self._gateway = Companion("the gateway", command, *held)
        server, pauses = self._start(outlet), Backoff()
        if self._gateway:
            self._gateway.await_start(self._seconds)
            ports = ", ".join(str(endpoint.port) for endpoint in reversed(held))
            log.info("the gateway is at %s port %s", held[-1].host, ports)
        self._is_serving = True
        if not self._onlooker.on_ready(server):
            raise _Stopping
        self._systemd.notify("READY=1")
        loaded: set[str] = set()
        while True:
            log.info("Triton is ready at %s, as pid %s", server.client.url(), server.child.pid)
            self._systemd.notify("STATUS=serving")
            limits = self._seconds, self._settings.hang_seconds
            watch = Watch(server, self._board, loaded, limits, self._wanted)
            if (fault := watch.until_fault(self._tick)) is None:
                return
            self._board.post(returning=sorted(loaded := watch.loaded))
            server = self._restart(outlet, fault, pauses)
            for model in self._board.now.repairs:
                self._board.end_repair(model)

    def run(self) -> None:
        """Raises Error if the first start fails, or if the server has to be killed at the end."""
        process.adopt_orphans()
        stubs.sweep(SWEEP_GRACE_SECONDS)
        kernel.raise_descriptor_limit()
        sockets = Sockets.marked_in(self._environment).directory
        with private.holding(sockets) if sockets else nullcontext(), service_log() as outlet:
            self._run(outlet)

    def _run(self, outlet: Outlet) -> None:
        try:
            try:
                process.on_stop(self._on_signal)
                for number in OTHER_SIGNALS:
                    signal.signal(number, self._on_signal)
                self._keep_serving(outlet)
            finally:
                self._is_stopping = True
        except _Stopping:
            self._systemd.notify("STOPPING=1")
            self._onlooker.on_stop()
            if self._gateway:
                self._gateway.child.terminate()
                self._gateway.await_end(self._invocation.exit_seconds + 1)
            if self._server:
                self._server.drain()
        finally:
            self._gateway = None
            self._clear()
