"""A deployment from the arguments of `run`, and what its options change in a file's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.deployment import (
    GATEWAY,
    INSTALLED,
    ONLY_INSTANCE,
    Deployment,
    InstanceSpec,
    Mode,
    SourceSpec,
    on_sockets,
)
from triton_runtime.host import credentials
from triton_runtime.host.ports import Endpoint
from triton_runtime.settings import Listening, Running
from triton_runtime.settings.serving import OPEN_METRICS

PORT_OPTIONS = {GATEWAY: "--port", "grpc": "--grpc-port", OPEN_METRICS: "--open-metrics-port"}


def single_instance(state: Path, listen: Endpoint) -> Deployment:
    """Return a deployment with no models yet, and one Triton that has its sockets in `state`."""
    instance = InstanceSpec(ONLY_INSTANCE, on_sockets(state))
    return Deployment(
        mode=Mode.RUN, instances={instance.name: instance}, ports=(listen,), state=state
    )


@dataclass(frozen=True)
class RunOptions:
    """The options of `run`, and the variables that stand for them."""

    listening: Listening
    running: Running
    has_host: bool = False
    has_port: bool = False
    """These two say whether the user gave that option, so that it wins over the file's `listen`."""

    def _ports(self, in_file: Endpoint) -> tuple[Endpoint, ...]:
        host = self.listening.host if self.has_host else str(in_file.address)
        numbers = {
            "grpc": self.running.grpc_port,
            OPEN_METRICS: self.listening.open_metrics_port,
            GATEWAY: self.listening.http_port if self.has_port else in_file.port,
        }
        ports = tuple(Endpoint.at(name, host, port) for name, port in numbers.items() if port)
        for one, other in combinations(reversed(ports), 2):
            if one.port == other.port:
                names = f"{PORT_OPTIONS[one.protocol]} and {PORT_OPTIONS[other.protocol]}"
                raise Error(f"{names} are both {one.port}. Give each its own.")
        return ports

    def applied_to(self, deployment: Deployment) -> Deployment:
        """Return the deployment as these options change it."""
        if deployment.mode is Mode.DIRECTOR and self.running.grpc_port:
            raise Error("a file with instances has no gRPC port. Leave out --grpc-port.")
        sources = deployment.sources
        if self.running.adds_installed and INSTALLED not in sources:
            sources = (*sources, INSTALLED)
        ports = self._ports(deployment.listen)
        return replace(deployment, sources=sources, ports=ports, watch=self.running.watch)

    def require_guarded(self, deployment: Deployment) -> None:
        """Refuse to let other hosts in with no key, unless the user has asked for that."""
        credentials.require_usable(self.listening)
        address = deployment.listen.address
        if not (address.is_loopback or self.listening.has_api_key or self.running.is_open):
            raise Error(
                f"other hosts could use the models on {address} with no key. Give "
                "--api-key-file or TRITON_OPENAI_API_KEY, or else --open."
            )


def from_arguments(texts: Sequence[str], options: RunOptions, state: Path) -> Deployment:
    """Return the deployment of these sources, or with none of the installed models."""
    listen = Endpoint.at(GATEWAY, options.listening.host, options.listening.http_port)
    sources = tuple(dict.fromkeys(SourceSpec.parse(text, Path.cwd()) for text in texts))
    deployment = replace(single_instance(state, listen), sources=sources or (INSTALLED,))
    return options.applied_to(deployment)
