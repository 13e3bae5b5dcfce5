"""One run of tritonserver under the supervisor."""

import math
import signal
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from psutil import Process

from triton_runtime import client
from triton_runtime.base.errors import Error
from triton_runtime.base.process import STDERR, STDOUT, Command, in_background
from triton_runtime.base.waiting import wait_until
from triton_runtime.client.http import TimedOut
from triton_runtime.host import processes, stubs
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.ports import UnixEndpoint
from triton_runtime.server.live.health import cause_of_failed_load
from triton_runtime.server.live.readiness import Readiness, listens
from triton_runtime.server.supervisor.idle_clients import IdleClients
from triton_runtime.server.supervisor.transcript import Line, Transcript

DRAIN_MARGIN_SECONDS = 5
DEAD_STUB_ADVICE = "Look above for its error, and in dmesg for a lack of memory."


class ServerProcess:
    def __init__(self, command: Command, pass_on: Callable[[Line], None]) -> None:
        """`pass_on` gets its output."""
        self.invocation = Invocation(list(map(str, command.arguments)))
        self.endpoint = client.control_endpoint(self.invocation.endpoints)
        self.client = client.connect(self.endpoint, self.invocation)
        self._drain_seconds = self.invocation.exit_seconds
        self._has_started = self._was_hastened = False
        log_file = self.invocation.last("--log-file")
        self.transcript = Transcript(Path(log_file) if log_file else None, pass_on)
        for endpoint in self.invocation.endpoints:
            if isinstance(endpoint, UnixEndpoint):
                endpoint.clear()
        self.child = command.start(subprocess.PIPE, subprocess.PIPE)
        self.process = Process(self.child.pid)
        http = (one for one in self.invocation.endpoints if one.protocol == "http")
        self._idle_clients = [IdleClients(self.process, one) for one in http]
        self.transcript.follow(self.child.stdout, STDOUT)
        self.transcript.follow(self.child.stderr, STDERR)

    @property
    def ending(self) -> str | None:
        """How it ended, once it has."""
        status = self.child.poll()
        if status is None:
            return None
        if status < 0:
            return f"Triton was ended by signal {-status} ({signal.strsignal(-status)})"
        return f"Triton exited with status {status}"

    @property
    def has_failed(self) -> bool:
        return bool(self.child.returncode) and not self._was_hastened

    def load(self, model: str, seconds: float) -> None:
        client.for_loading(self.invocation).load(model, seconds)

    def load_at_start(self, model: str, seconds: float, tick: Callable[[], None]) -> None:
        """Load a model that the start needs, and call `tick` meanwhile. Raises Error."""
        loading = in_background(partial(self.load, model, seconds))
        has_dead_stub = stubs.death_watch(self.process)

        def is_lost() -> bool:
            tick()
            return has_dead_stub()

        if not wait_until(loading.done, math.inf, unless=is_lost):
            raise Error(f"a stub process died while Triton was loading {model}. {DEAD_STUB_ADVICE}")
        try:
            loading.result()
        except TimedOut:
            fix = "Raise TRITON_SERVE_READY_TIMEOUT if it needs longer."
            raise Error(f"{model} is still loading after {seconds:g} s. {fix}") from None
        except Error as error:
            cause = self.ending or cause_of_failed_load(error)
            raise Error(f"Triton did not start: {model} failed to load: {cause}.") from None

    def _still_loading(self) -> str:
        """The stubs are the only witness if Triton's log is turned down."""
        by_stub = (Path(stub.file).parts[-3] for stub in stubs.stubs_of(self.process))
        return ", ".join(self.transcript.loading.copy() or dict.fromkeys(by_stub)) or "a model"

    def _why_not_started(self, readiness: Readiness, has_dead_stub: bool, seconds: float) -> str:
        if ending := self.ending:
            self.transcript.finish()
        self.transcript.read_log_file()
        if ending and self.child.returncode < 0 and self.transcript.loading:
            return f"{ending} while loading {self._still_loading()}."
        fatal = self.transcript.model_fault if self.invocation.exits_on_error else None
        if cause := self.transcript.cause if ending else fatal:
            return f"Triton did not start: {cause}."
        if ending:
            return f"{ending}, and gave no reason."
        if has_dead_stub:
            loading = self._still_loading()
            return f"a stub process died while Triton was loading {loading}. {DEAD_STUB_ADVICE}"
        is_loading = not listens(self.process, self.endpoint)
        cause = f"{self._still_loading()} is still loading" if is_loading else readiness.failure
        return (
            f"Triton is not ready after {seconds:g} s: {cause}. "
            "Raise TRITON_SERVE_READY_TIMEOUT if it needs longer."
        )

    def await_start(self, readiness: Readiness, seconds: float, tick: Callable[[], None]) -> None:
        """Raises an Error of one line."""
        has_dead_stub = stubs.death_watch(self.process)

        def is_lost() -> object:
            tick()
            return self.ending or (has_dead_stub() and self.invocation.exits_on_error)

        if not readiness.awaited(self.process, seconds, is_lost):
            raise Error(self._why_not_started(readiness, has_dead_stub(), seconds))
        self._has_started = True

    def _may_have_requests(self) -> bool:
        """Clients can reach it before we have seen it ready."""
        endpoints = self.invocation.endpoints
        return self._has_started or any(listens(self.process, one) for one in endpoints)

    def hasten_stop(self) -> None:
        """Call it often while Triton stops. It would wait out its time for what never ends."""
        children, transcript = processes.children(self.process), self.transcript
        has_living_stubs = any(map(processes.is_alive, children))
        transcript.read_log_file()
        # It can free neither a model whose stub has died, nor one whose update failed.
        has_leftovers = bool(children) or transcript.waits_for_nothing
        is_stuck = transcript.is_unloading_all and has_leftovers and not has_living_stubs
        if any(clients.dismiss() for clients in self._idle_clients) or is_stuck:
            self._was_hastened = True
            self.child.kill()

    def drain(self) -> None:
        """Let requests finish. While it loads there are none, and it may not stop at all."""
        if not self._may_have_requests():
            return
        self.hasten_stop()
        self.child.terminate()  # Not the signal that we got, since SIGHUP would kill it.
        self.child.send_signal(signal.SIGCONT)
        seconds = self._drain_seconds + DRAIN_MARGIN_SECONDS
        if not wait_until(lambda: self.ending, seconds, 0.1, unless=self.hasten_stop):
            raise Error(f"Triton did not stop in {seconds} s, and was killed.")

    def finish(self) -> None:
        """After it has ended."""
        self.child.poll()
        self.transcript.finish()
