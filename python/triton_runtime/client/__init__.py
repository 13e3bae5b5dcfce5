"""Talking to Triton. Asking about models and loading them works over HTTP or gRPC."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.client.http import ASKING_SECONDS, Client
from triton_runtime.host import admin_key
from triton_runtime.host.invocation import RESTRICTION_FLAGS, Invocation
from triton_runtime.host.ports import Endpoint, endpoint_of
from triton_runtime.settings import Access, Listening
from triton_runtime.settings.serving import DEFAULT_ADDRESS

JSON_BODY = {"Content-Type": "application/json"}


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


def _bearer(listening: Listening) -> dict[str, str]:
    return {"Authorization": f"Bearer {listening.openai_key}"} if listening.openai_key else {}


def to_server(
    protocol: str, listening: Listening, access: Access, store: Path, seconds: float
) -> Client:
    """A client of the server that these settings describe, with its keys."""
    keys = _bearer(listening) if protocol == "openai" else admin_key.headers(access, store)
    endpoint = endpoint_of(listening, protocol)
    return Client(endpoint.host, endpoint.port, seconds, JSON_BODY | keys)


def to_director(url: str | None, listening: Listening, access: Access, seconds: float) -> Client:
    key = access.key or (access.key_file and admin_key.read(access.key_file))
    keys = JSON_BODY | _bearer(listening) | ({admin_key.HEADER: key} if key else {})
    return Client.at(url or f"http://{DEFAULT_ADDRESS}", seconds, keys)
