"""Talking to Triton. Asking about models and loading them works over HTTP or gRPC."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.client.http import ASKING_SECONDS, Client
from triton_runtime.host import admin_key
from triton_runtime.host.credentials import own_key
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


def for_loading(invocation: Invocation) -> Control:
    """gRPC if it can be. A load over HTTP stalls Triton's open HTTP connections until it ends."""
    over_grpc = [one for one in invocation.endpoints if one.protocol == "grpc"]
    usable = [] if invocation.is_on("--grpc-use-ssl", False) else over_grpc
    return connect(control_endpoint(usable or invocation.endpoints), invocation)


def to_gateway(url: str, listening: Listening, seconds: float, keys: Mapping[str, str]) -> Client:
    """With the API key, and trusting the certificate, that these settings give a gateway."""
    bearer = {"Authorization": f"Bearer {key}"} if (key := own_key(listening)) else {}
    found = Client.at(url, seconds, {**JSON_BODY, **bearer, **keys})
    return replace(found, certificate=listening.certificate)


def gateway_url(listening: Listening, host: str, port: int) -> str:
    return Client(host, port, scheme="https" if listening.certificate else "http").url()


def to_server(
    protocol: str, listening: Listening, access: Access, store: Path, seconds: float
) -> Client:
    """A client of the server that these settings describe, with its keys."""
    endpoint, keys = endpoint_of(listening, protocol), admin_key.headers(access, store)
    return to_gateway(
        gateway_url(listening, endpoint.host, endpoint.port), listening, seconds, keys
    )


def to_director(url: str | None, listening: Listening, access: Access, seconds: float) -> Client:
    key = access.key or (access.key_file and admin_key.read(access.key_file))
    url = url or f"{'https' if listening.certificate else 'http'}://{DEFAULT_ADDRESS}"
    return to_gateway(url, listening, seconds, {admin_key.HEADER: key} if key else {})
