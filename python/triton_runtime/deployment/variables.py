"""A deployment from the variables of `triton-serve`, and the flags that its user adds."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from triton_runtime.base.errors import Error, Problems
from triton_runtime.deployment import (
    GATEWAY,
    ONLY_INSTANCE,
    PROTOCOLS,
    Deployment,
    InstanceSpec,
    Mode,
)
from triton_runtime.host import stubs
from triton_runtime.host.invocation import RESTRICTION_FLAGS, Invocation
from triton_runtime.host.ports import Endpoint, UnixEndpoint, any_exposed, endpoint_of
from triton_runtime.host.sockets import socket_flags
from triton_runtime.settings import Access, Listening
from triton_runtime.settings.serving import OPEN_METRICS


def _on_tcp(endpoints: Sequence[Endpoint]) -> list[Endpoint]:
    return [endpoint for endpoint in endpoints if not isinstance(endpoint, UnixEndpoint)]


def serving_ports(invocation: Invocation) -> list[Endpoint]:
    """Return the TCP ports that the command line gives to HTTP and gRPC."""
    return [one for one in _on_tcp(invocation.endpoints) if one.protocol in RESTRICTION_FLAGS]


def all_endpoints(invocation: Invocation, listening: Listening) -> list[Endpoint]:
    """Return every endpoint that will be opened, by Triton or by the gateway."""
    problems, endpoints = Problems(), invocation.endpoints
    if listening.open_metrics_port:
        own = endpoint_of(listening, OPEN_METRICS)
        same = replace(own, protocol="metrics")
        endpoints = [*(endpoint for endpoint in endpoints if endpoint != same), own]
    if listening.has_gateway:
        endpoints.append(endpoint_of(listening, GATEWAY))
    for one, other in combinations(_on_tcp(endpoints), 2):
        if one.port == other.port:
            names = f"--{one.protocol}-port and --{other.protocol}-port"
            problems.add(f"{names} are both {one.port}. Give each its own.")
    problems.raise_any()
    return endpoints


def _gateway_ports(invocation: Invocation, listening: Listening, access: Access) -> list[Endpoint]:
    """Return all of the ports, or else none. Only on loopback with no key may Triton have them."""
    ports = _on_tcp(all_endpoints(invocation, listening))
    is_wanted = listening.has_gateway or listening.needs_gateway or access.key or access.key_file
    return ports if is_wanted or any_exposed(ports) else []


def _supervision_flags(invocation: Invocation, has_gateway: bool, state: Path) -> list[str]:
    """Return the flags that move to Unix sockets what only our own processes may reach."""
    present = {endpoint.protocol: endpoint for endpoint in invocation.endpoints}
    if not has_gateway:  # The supervisor needs the metrics even if the user does not.
        return [] if "metrics" in present else socket_flags(state, ["metrics"])
    if invocation.is_on("--grpc-use-ssl", False):
        fix = "Remove it, and set TRITON_TLS_CERT_FILE and TRITON_TLS_KEY_FILE."
        raise Error(f"the gateway holds the gRPC port, so --grpc-use-ssl cannot apply. {fix}")
    moved = [name for name in PROTOCOLS if not isinstance(present.get(name), UnixEndpoint)]
    flags = [*stubs.ticket_flags(invocation), *socket_flags(state, moved)]
    # Only in explicit mode can the supervisor replace one model alone.
    if invocation.control_mode == "none":
        return ["--model-control-mode=explicit", "--load-model=*", *flags]
    return flags


def from_variables(
    arguments: Sequence[str], listening: Listening, access: Access, state: Path, is_supervised: bool
) -> Deployment:
    """Return the deployment of one Triton with this command line.

    The flags of its instance are that line, and any that the supervisor and the gateway need.
    """
    invocation, flags = Invocation(arguments), list(arguments)
    ports = []
    if is_supervised:
        ports = _gateway_ports(invocation, listening, access)
        flags += _supervision_flags(invocation, bool(ports), state)
    has_key = access.key or access.key_file or (ports and listening.has_api_key)
    own_ports = serving_ports(invocation)
    is_restricted = own_ports and access.restrict and (has_key or any_exposed(own_ports))
    instance = InstanceSpec(ONLY_INSTANCE, tuple(Invocation(flags).endpoints), flags=flags)
    return Deployment(
        mode=Mode.SERVE,
        instances={instance.name: instance},
        ports=tuple(ports),
        state=state,
        restricts_administration=bool(is_restricted),
        has_fixed_models=bool(ports) and invocation.control_mode == "none",
    )
