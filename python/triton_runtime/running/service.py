"""A supervised Triton on Unix sockets, with the gateway on the one port."""

import logging
import re
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from triton_runtime import client
from triton_runtime.base.errors import Error
from triton_runtime.base.outlet import Outlet, service_log
from triton_runtime.base.process import STDERR
from triton_runtime.client.http import Client
from triton_runtime.host import credentials
from triton_runtime.host.ports import Endpoint, endpoint_of
from triton_runtime.host.sockets import socket_flags
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import read_repository
from triton_runtime.repository.requirements import PACKAGES
from triton_runtime.repository.target import NEWEST, Target
from triton_runtime.running.edits import Edits
from triton_runtime.running.stage import Stage
from triton_runtime.serving.start.plan import Request, make_plan
from triton_runtime.serving.supervisor import START_SECONDS, Onlooker, Supervisor
from triton_runtime.serving.supervisor.server import ServerProcess
from triton_runtime.serving.supervisor.transcript import Line
from triton_runtime.settings import Listening, Running

log = logging.getLogger(__name__)

# What says nothing of a fault: Triton's tables and its news of itself, the frames of Python's
# importer, and what Triton says of a Unix socket, a model's packages and an ensemble with no GPU.
NOISE = re.compile(
    r"\+-+\+|\| .* \|$|\s*$|I\d{4} \S+ \d+ (\w*server|metrics)\.cc| *<frozen importlib|.*NODELAY"
    rf"|.*version directory '{PACKAGES}'|.*unable to create stream for .*: CUDA driver version"
)
MAX_START_LINES = 5000
MAX_LOG_BYTES = 2**26

# With these, no other port's variable can clash with the one that we read.
ONE_PORT = {"TRITON_ALLOW_GRPC": "0", "TRITON_ALLOW_METRICS": "0", "TRITON_OPENAI_FRONTEND": "0"}


@dataclass(frozen=True)
class Ready:
    stage: Stage
    gateway: Client
    server: ServerProcess
    models: Sequence[Model]
    listening: Listening


Greeter = Callable[[Ready], bool]
"""Says what is being served, and returns whether to go on."""


def require_free(endpoint: Endpoint, option: str) -> None:
    """Before anything is fetched. Unlike `triton-serve`, we never stop what has the port."""
    if not endpoint.is_free():
        raise Error(f"port {endpoint.port} is taken. Stop what has it, or give another {option}.")


def require_guarded(listening: Listening, settings: Running) -> None:
    credentials.require_usable(listening)
    is_exposed = not endpoint_of(listening, "http").address.is_loopback
    if is_exposed and not (listening.has_api_key or settings.is_open):
        raise Error(
            f"other hosts could use the models on {listening.host} with no key. Give "
            "--api-key-file or TRITON_OPENAI_API_KEY, or else --open."
        )


def variables(stage: Stage, port: int, grpc_port: int | None) -> dict[str, str]:
    """The settings of `triton-serve` that make it this. Its flags then reopen what is closed."""
    return {
        "TRITON_MODEL": "",
        "TRITON_MODEL_REPOSITORY": str(stage.repository),
        "TRITON_MODEL_CONTROL_MODE": "explicit",
        "TRITON_OPENAI_FRONTEND": "true",
        "TRITON_OPENAI_MAIN": "",
        "TRITON_OPENAI_PORT": str(port),
        "TRITON_ALLOW_HTTP": "false",
        "TRITON_ALLOW_METRICS": "false",
        "TRITON_ALLOW_GRPC": str(bool(grpc_port)),
        # On a Unix socket, any number but the gateway's will do.
        "TRITON_GRPC_PORT": str(grpc_port or port % 65535 + 1),
        "TRITON_SERVE_SUPERVISE": "true",
        "TRITON_SERVE_RUN_PREFLIGHT": "false",
        "TRITON_SERVE_READY_INTERVAL": "0.02",
    }


def flags(stage: Stage, has_grpc_port: bool) -> list[str]:
    on_sockets = ("http", "metrics") if has_grpc_port else ("http", "metrics", "grpc")
    return ["--load-model=*", *socket_flags(stage.root, on_sockets)]


class _Attendant(Onlooker):
    """Triton's start goes only to the log. After that, so do only its routine lines."""

    def __init__(
        self, stage: Stage, gateway: Client, greet: Greeter, edits: Edits, listening: Listening
    ) -> None:
        self._listening = listening
        self._stage, self._gateway, self._greet, self._edits = stage, gateway, greet, edits
        self._at_start = deque[Line](maxlen=MAX_START_LINES)
        self._writing = threading.Lock()
        self._echoes = self.has_started = False

    def on_output(self, line: Line, outlet: Outlet) -> None:
        with self._writing, suppress(OSError), self._stage.log.open("a", encoding="utf-8") as file:
            if file.tell() > MAX_LOG_BYTES:
                file.truncate(0)
            print(line.text, file=file)
        if not NOISE.match(line.text):
            text, message = map(self._stage.shown, (line.text, line.message))
            shown = Line(text, STDERR, line.level, message)
            if not self.has_started:
                self._at_start.append(shown)
            elif self._echoes and not line.is_routine:
                shown.pass_to(outlet)

    def show_log(self) -> None:
        with service_log() as outlet:
            for line in self._at_start:
                line.pass_to(outlet)

    def _show_warnings(self, models: Collection[str]) -> None:
        """Repeat what our backends said of these models as they loaded, once for all instances."""
        warned = (line.message for line in self._at_start if line.level == logging.WARNING)
        for message in dict.fromkeys(warned):
            if message.partition(": ")[0] in models:
                log.warning("%s", message)

    def on_ready(self, server: ServerProcess) -> bool:
        found = read_repository(self._stage.repository, Target(NEWEST, opens_artifacts=False))
        self.has_started = True
        models = [*found.models.values()]
        self._show_warnings(found.models)
        goes_on = self._greet(Ready(self._stage, self._gateway, server, models, self._listening))
        self._echoes = True
        return goes_on

    def on_tick(self, server: ServerProcess) -> None:
        self._edits.look(server)

    def on_stop(self) -> None:
        self._echoes = False


def serve(
    stage: Stage,
    request: Request,
    ourselves: Sequence[str],
    greet: Greeter,
    edits: Edits,
    quiet_id: str,
) -> None:
    """Until a signal. `request` has our `variables` and `flags`.

    The gateway does not log a request that has `quiet_id`.
    """
    command = make_plan(replace(request, always_restricts=True)).command
    listening = request.listening
    arguments = list(map(str, command.arguments))
    front = [*ourselves, "gateway", "--", *arguments]
    gateway = client.to_server("openai", listening, request.access, request.store, START_SECONDS)
    gateway = replace(gateway, keys={**gateway.keys, "X-Request-Id": quiet_id})
    attendant = _Attendant(stage, gateway, greet, edits, listening)
    environment = command.environment or {}
    try:
        Supervisor(arguments, request.starting, environment, front, onlooker=attendant).run()
    except Error:
        if not attendant.has_started:
            attendant.show_log()
        raise
