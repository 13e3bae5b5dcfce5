"""Serving a deployment with one instance, as the parent of Triton and of its gateway."""

import logging
import re
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from triton_runtime import client
from triton_runtime.base.errors import Error
from triton_runtime.base.outlet import Outlet, service_log
from triton_runtime.base.process import STDERR
from triton_runtime.client.http import Client
from triton_runtime.deployment import ONLY_INSTANCE, Deployment
from triton_runtime.deployment.arguments import PORT_OPTIONS
from triton_runtime.host.invocation import Invocation
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import Repository, read_repository
from triton_runtime.repository.requirements import PACKAGES
from triton_runtime.repository.target import NEWEST, Target
from triton_runtime.server.ledger import DEPLOYMENT, Holder, Ledger, wanted_on
from triton_runtime.server.live.control_socket import quiet_request_id
from triton_runtime.server.model_set import ModelSet
from triton_runtime.server.model_set.first_publication import publish_links, publish_snapshots
from triton_runtime.server.start import access
from triton_runtime.server.start.pooled import ServerSetup, instance_command
from triton_runtime.server.start.view import repository_to_serve
from triton_runtime.server.supervisor import START_SECONDS, Hooks, Supervisor
from triton_runtime.server.supervisor.server import ServerProcess
from triton_runtime.server.supervisor.transcript import Line
from triton_runtime.settings import Listening

log = logging.getLogger(__name__)

# What says nothing of a fault: Triton's tables and its news of itself, the frames of Python's
# importer, and what Triton says of a Unix socket, a model's packages and an ensemble with no GPU.
NOISE = re.compile(
    r"\+-+\+|\| .* \|$|\s*$|I\d{4} \S+ \d+ (\w*server|metrics)\.cc| *<frozen importlib|.*NODELAY"
    rf"|.*version directory '{PACKAGES}'|.*unable to create stream for .*: CUDA driver version"
)
MAX_START_LINES = 5000
MAX_LOG_BYTES = 2**26
POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Ready:
    """A deployment whose models have loaded."""

    deployment: Deployment
    gateway: Client
    server: ServerProcess
    models: Sequence[Model]
    loaded: Collection[str]
    """The others are loaded on demand."""
    listening: Listening


Greeter = Callable[[Ready], bool]
"""Says what is being served, and returns whether to go on."""


def require_free_ports(deployment: Deployment) -> None:
    """Refuse a port that is taken. Unlike `triton-serve`, we never stop what has it."""
    for endpoint in reversed(deployment.ports):
        if not endpoint.is_free():
            option = PORT_OPTIONS[endpoint.protocol]
            raise Error(
                f"port {endpoint.port} is taken. Stop what has it, or give another {option}."
            )


class _Console(Hooks):
    """Sends the lines of Triton's start only to its log, and later only its routine lines."""

    def __init__(self, models: ModelSet, greet: Callable[[ServerProcess, str], bool]) -> None:
        self._repository, self._greet = models.repository, greet
        self._log = models.deployment.log_of(ONLY_INSTANCE)
        self._at_start = deque[Line](maxlen=MAX_START_LINES)
        self._writing = threading.Lock()
        self._echoes = self.has_started = False

    def on_output(self, line: Line, outlet: Outlet) -> None:
        with self._writing, suppress(OSError), self._log.open("a", encoding="utf-8") as file:
            if file.tell() > MAX_LOG_BYTES:
                file.truncate(0)
            print(line.text, file=file)
        if not NOISE.match(line.text):
            text, message = map(self._repository.shown, (line.text, line.message))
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

    def on_ready(self, server: ServerProcess, secret: str) -> bool:
        self.has_started = True
        self._show_warnings(self._repository.records)
        goes_on = self._greet(server, secret)
        self._echoes = True
        return goes_on

    def on_stop(self) -> None:
        self._echoes = False


def _publish(models: ModelSet, setup: ServerSetup) -> Repository:
    """Check the models, put them where Triton will find them, and note which it is to load."""
    deployment = models.deployment
    prepared = publish_links(models)
    if setup.starting.check:
        flags = Invocation(["--model-control-mode=explicit", "--load-model=*"])
        found = repository_to_serve(deployment.served_repository, setup.installation, flags)
    else:
        found = read_repository(deployment.served_repository, Target(NEWEST, opens_artifacts=False))
    held = {
        Holder(DEPLOYMENT, name): {ONLY_INSTANCE: [one.name for one in found.with_steps([name])]}
        for name in filter(deployment.always_loads, prepared)
    }
    (ledger := Ledger.read(deployment)).record(held)
    publish_snapshots(models, {name: prepared[name] for name in ledger.models(ONLY_INSTANCE)})
    return found


def serve(
    models: ModelSet,
    setup: ServerSetup,
    listening: Listening,
    gateway_arguments: Sequence[str],
    greet: Greeter,
) -> None:
    """Serve a model set whose sources have been fetched, until a signal."""
    deployment = models.deployment
    found = list(_publish(models, setup).models.values())
    wanted = partial(wanted_on, deployment, ONLY_INSTANCE)
    target = models.gatherer.judge.target
    grpc_ports = [one for one in deployment.ports if one.protocol == "grpc"]
    access.warn_of_vulnerabilities(grpc_ports, target.version)
    # An edit may bring a language model, whose config needs auto-complete. To have that done by
    # a second Triton would need room for a second copy.
    may_gain_llm = not deployment.serves_in_place and target.cards and "vllm" in target.homes
    known = found if setup.starting.check and not may_gain_llm else None
    command = instance_command(deployment, deployment.only_instance, setup, known)

    def on_ready(server: ServerProcess, secret: str) -> bool:
        url = client.gateway_url(listening, deployment.listen.host, deployment.listen.port)
        keys = {"X-Request-Id": quiet_request_id(secret)}
        gateway = client.to_gateway(url, listening, START_SECONDS, keys)
        return greet(Ready(deployment, gateway, server, found, wanted(), listening))

    console, starting = _Console(models, on_ready), replace(setup.starting, interval=POLL_SECONDS)
    try:
        Supervisor(deployment, command, starting, gateway_arguments, wanted, console).run()
    except Error:
        if not console.has_started:
            console.show_log()
        raise
