"""Staying as Triton's parent: seeing it start, repairing it, and clearing up after it."""

import logging
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from types import FrameType

from psutil import Process

from triton_runtime.base import process
from triton_runtime.base.errors import Error
from triton_runtime.base.outlet import Outlet, service_log
from triton_runtime.base.process import STOP_SIGNALS, Child, Command
from triton_runtime.base.text import Json
from triton_runtime.base.waiting import wait_until
from triton_runtime.deployment import Deployment, Mode
from triton_runtime.host import kernel, processes, stubs
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.launch import Launch
from triton_runtime.server.live import control_socket
from triton_runtime.server.live.readiness import Readiness
from triton_runtime.server.live.supervisor_state import StateKeeper
from triton_runtime.server.supervisor.child_process import Backoff, ChildProcess
from triton_runtime.server.supervisor.load_order import load_order
from triton_runtime.server.supervisor.server import ServerProcess
from triton_runtime.server.supervisor.systemd import Systemd, for_children
from triton_runtime.server.supervisor.transcript import Line
from triton_runtime.server.supervisor.watch import Watch
from triton_runtime.settings import Starting

log = logging.getLogger(__name__)

START_SECONDS = 600
SWEEP_GRACE_SECONDS = 3
OTHER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)


class _Stopping(BaseException):
    """Raised by a signal, so that it ends whatever the main thread is waiting for."""


class Hooks:
    """What a command that supervises may add. Only `on_output` is called from another thread."""

    def on_output(self, line: Line, outlet: Outlet) -> None:
        line.pass_to(outlet)

    def on_ready(self, server: ServerProcess, secret: str) -> bool:
        """Act on the first start, and return whether to go on serving.

        `secret` is that of the control socket, which the gateway knows too.
        """
        return True

    def on_stop(self) -> None:
        """Act on a stop, before the requests in progress are let finish."""


class Supervisor:
    def __init__(
        self,
        deployment: Deployment,
        command: Command,
        settings: Starting,
        gateway: Sequence[str] = (),
        wanted: Callable[[], set[str]] | None = None,
        hooks: Hooks | None = None,
    ) -> None:
        """`command` starts Triton, and `gateway` is the gateway's command line, if we run one.

        `wanted` names the models to load and repair, in place of those that Triton has loaded.
        """
        self._deployment, self._gateway_arguments = deployment, gateway
        self._wanted, self._hooks = wanted, hooks or Hooks()
        self._gateway: ChildProcess | None = None
        self._invocation = Invocation(list(map(str, command.arguments)))
        self._environment = for_children(command.environment or {})
        self._settings, self._systemd = settings, Systemd(settings)
        self._state_keeper = StateKeeper()
        self._state_keeper.post(has_fixed_models=deployment.has_fixed_models)
        self._secret = control_socket.listen(self._state)
        self._content = getattr(Launch.marked_in(self._environment), "content", {})
        self._seconds = settings.timeout or START_SECONDS
        self._server: ServerProcess | None = None
        self._is_serving = self._is_stopping = False
        # A shell may have left us some, such as the tee that writes our log.
        self._strangers = processes.children(Process())

    def _state(self) -> Json:
        state = self._state_keeper.now
        if self._wanted:
            state = replace(state, wanted=sorted(self._wanted()))
        if server := self._server:
            # These are newer than what the watch posted at its last tick.
            transcript = server.transcript
            state = replace(state, failures=dict(transcript.failures), loads=dict(transcript.loads))
        return asdict(state)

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
        return Launch.now(content, self._secret).mark(self._environment)

    def _start(self, outlet: Outlet, *more: str) -> ServerProcess:
        command = Command([*self._invocation.arguments, *more], self._marked(self._content))
        self._content = {}  # By a restart, other content may have been published.
        self._server = ServerProcess(command, lambda line: self._hooks.on_output(line, outlet))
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
            self._state_keeper.post(restarts=self._state_keeper.now.restarts + 1)
            self._systemd.notify("STATUS=restarting")
            wait_until(self._tend, pause, 0.25)
            try:
                return self._start(outlet, *more)
            except Error as error:
                fault, more = str(error), ("--exit-on-error=false",)

    def _first_start(self, outlet: Outlet) -> ServerProcess:
        """Start Triton. Under `run`, that includes loading every model, and fails if one does."""
        if not (self._wanted and self._deployment.mode is Mode.RUN):
            return self._start(outlet)
        order = load_order(self._invocation.repositories, sorted(self._wanted()))
        server = self._start(outlet, *(f"--load-model={name}" for name in order.together))
        for name in order.one_by_one:
            server.load_at_start(name, self._seconds, self._tend)
        return server

    def _keep_serving(self, outlet: Outlet) -> None:
        """Start the server and keep it running. Return when someone else has stopped it cleanly."""
        if self._gateway_arguments:
            command = Command(self._gateway_arguments, self._marked({}))
            self._gateway = ChildProcess("the gateway", command)
        server, pauses = self._first_start(outlet), Backoff()
        if self._gateway:
            self._gateway.await_start(self._seconds)
            ports = ", ".join(str(one.port) for one in reversed(self._deployment.ports))
            log.info("the gateway is at %s port %s", self._deployment.listen.host, ports)
        self._is_serving = True
        if not self._hooks.on_ready(server, self._secret):
            raise _Stopping
        self._systemd.notify("READY=1")
        restored: set[str] = set()
        if self._wanted and self._deployment.mode is Mode.DIRECTOR:
            restored = self._wanted()
        while True:
            log.info("Triton is ready at %s, as pid %s", server.client.url(), server.child.pid)
            self._systemd.notify("STATUS=serving")
            limits = self._seconds, self._settings.hang_seconds
            watch = Watch(server, self._state_keeper, restored, limits, self._wanted)
            if (fault := watch.until_fault(self._tend)) is None:
                return
            restored = self._wanted() if self._wanted else watch.loaded
            self._state_keeper.post(returning=sorted(restored))
            server = self._restart(outlet, fault, pauses)
            restored = self._wanted() if self._wanted else restored
            for model in self._state_keeper.now.repairs:
                self._state_keeper.end_repair(model)

    def run(self) -> None:
        """Supervise until a signal. Raises if the first start fails, or the stop needs a kill."""
        process.adopt_orphans()
        stubs.sweep(SWEEP_GRACE_SECONDS)
        kernel.raise_descriptor_limit()
        with service_log() as outlet:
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
            self._hooks.on_stop()
            if self._gateway:
                self._gateway.terminate()
                self._gateway.await_end(self._invocation.exit_seconds + 1)
            if self._server:
                self._server.drain()
        finally:
            self._gateway = None
            self._clear()
