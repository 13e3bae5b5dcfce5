"""Talking to Triton. Asking about models and loading them works over HTTP or gRPC."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.client.http import ASKING_SECONDS, Client, Restricted, answers, model_route
from triton_runtime.host.invocation import RESTRICTION_FLAGS, Invocation
from triton_runtime.host.ports import Endpoint

__all__ = [
    "ASKING_SECONDS",
    "Client",
    "Control",
    "Restricted",
    "answers",
    "connect",
    "control_endpoint",
    "model_route",
]


class Control(Protocol):
    """Each call raises Error if it fails."""

    def url(self) -> str: ...
    def is_ready(self) -> bool: ...
    def version(self) -> str: ...
    def index(self) -> list[Json]: ...
    def config(self, model: str, version: str) -> Json: ...
    def load(self, model: str, seconds: float) -> None: ...
    def unload(self, model: str) -> None: ...


def control_endpoint(endpoints: Sequence[Endpoint]) -> Endpoint:
    """HTTP's, or else gRPC's."""
    for endpoint in endpoints:
        if endpoint.protocol in RESTRICTION_FLAGS:
            return endpoint
    raise Error("TRITON_ALLOW_HTTP and TRITON_ALLOW_GRPC are both false. Allow at least one.")


def connect(
    endpoint: Endpoint, invocation: Invocation, keys: Mapping[str, str] | None = None
) -> Control:
    """It sends `keys`, and those in the server's command line."""
    headers = {**(keys or {}), **dict(invocation.restrictions(endpoint.protocol).values())}
    if endpoint.protocol == "http":
        return Client(endpoint.host, endpoint.port, ASKING_SECONDS, headers)
    if invocation.is_on("--grpc-use-ssl", False):
        raise Error("a server with only gRPC over TLS cannot be watched. Allow HTTP on loopback.")
    from triton_runtime.client.grpc import GrpcClient

    return GrpcClient(endpoint.host, endpoint.port, ASKING_SECONDS, headers)
