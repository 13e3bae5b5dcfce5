"""Staying as Triton's parent: seeing it start, repairing it, and clearing up after it."""

import logging
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from types import FrameType

from psutil import Process

from triton_runtime.base import process
from triton_runtime.base.errors import Error
from triton_runtime.base.process import STOP_SIGNALS, Child, Command
from triton_runtime.host import processes, stubs
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.launch import Launch
from triton_runtime.host.ports import Endpoint
from triton_runtime.serving.live.readiness import Readiness
from triton_runtime.serving.supervisor.companion import Backoff, Companion
from triton_runtime.serving.supervisor.server import ServerProcess
from triton_runtime.serving.supervisor.systemd import notify
from triton_runtime.serving.supervisor.transcript import write_all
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

    def on_output(self, chunk: bytes, descriptor: int) -> None:
        write_all(chunk, descriptor)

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
        front: tuple[Sequence[str], Endpoint] | None = None,
        wanted: Callable[[], set[str]] | None = None,
        onlooker: Onlooker | None = None,
    ) -> None:
        """`front` is the gateway's command line and endpoint.

        `wanted` names the models to restore and repair, in place of all that were loaded.
        """
        self._front, self._wanted, self._onlooker = front, wanted, onlooker or Onlooker()
        self._gateway: Companion | None = None
        self._invocation, self._settings = Invocation(arguments), settings
        self._environment = {k: v for k, v in environment.items() if k != "NOTIFY_SOCKET"}
        self._content = getattr(Launch.marked_in(environment), "content", {})
        self._seconds = settings.timeout or START_SECONDS
        self._server: ServerProcess | None = None
        self._is_stopping = False
        # A shell may have left us some, such as the tee that writes our log.
        self._strangers = processes.children(Process())

    def _notify(self, message: str) -> None:
        notify(self._settings.notify_socket, message)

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

    def _start(self) -> ServerProcess:
        environment = Launch.now(self._content, is_supervised=True).mark(self._environment)
        self._content = {}  # By a restart, other content may have been published.
        command = Command(self._invocation.arguments, environment)
        self._server = ServerProcess(command, self._onlooker.on_output)
        # Triton listens only after its loads. With --exit-on-error=false it may never be ready.
        readiness = Readiness(lambda: True, self._server.endpoint, self._settings)
        self._server.await_start(readiness, self._seconds)
        return self._server

    def _tend(self) -> None:
        """Keep the gateway running, and collect the orphans that have ended."""
        if self._gateway:
            self._gateway.tend()
        if self._server:
            self._onlooker.on_tick(self._server)
        processes.reap({child.pid for child in self._children()})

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

    def _keep_serving(self) -> None:
        """Returns when someone else has stopped the server cleanly."""
        if self._front:
            arguments, endpoint = self._front
            environment = Launch.now({}, is_supervised=True).mark(self._environment)
            self._gateway = Companion("the gateway", Command(arguments, environment), endpoint)
        server, restarts = self._start(), Backoff()
        if self._gateway:
            self._gateway.await_start(self._seconds)
            log.info("the OpenAI API is at %s port %s", endpoint.host, endpoint.port)
        if not self._onlooker.on_ready(server):
            raise _Stopping
        self._notify("READY=1")
        loaded: set[str] = set()
        while True:
            log.info("Triton is ready at %s, as pid %s", server.client.url(), server.child.pid)
            self._notify("STATUS=serving")
            watch = Watch(server, loaded, self._seconds, self._tend, self._wanted)
            if (fault := watch.until_fault()) is None:
                return
            loaded = watch.loaded
            while fault:
                self._clear()
                pause = restarts.next_pause()
                log.warning("%s. Restarting Triton in %g s.", fault.rstrip("."), pause)
                self._notify("STATUS=restarting")
                time.sleep(pause)
                try:
                    server, fault = self._start(), None
                except Error as error:
                    fault = str(error)

    def run(self) -> None:
        """Raises Error if the first start fails, or if the server has to be killed at the end."""
        process.adopt_orphans()
        stubs.sweep(SWEEP_GRACE_SECONDS)
        try:
            try:
                process.on_stop(self._on_signal)
                for number in OTHER_SIGNALS:
                    signal.signal(number, self._on_signal)
                self._keep_serving()
            finally:
                self._is_stopping = True
        except _Stopping:
            self._notify("STOPPING=1")
            self._onlooker.on_stop()
            if self._gateway:
                self._gateway.child.terminate()
                self._gateway.await_end(self._invocation.exit_seconds + 1)
            if self._server:
                self._server.drain()
        finally:
            self._gateway = None
            self._clear()
