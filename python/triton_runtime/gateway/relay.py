"""Triton's own ports, with the gateway in its place, so that only we need to know the admin key."""

import asyncio
import math
import re
from collections.abc import AsyncIterator, Collection
from functools import partial
from typing import Any

import grpc
from starlette.types import Receive, Send

from triton_runtime.base.errors import Error
from triton_runtime.client.grpc import key_metadata
from triton_runtime.client.http import authority
from triton_runtime.gateway.body import Body
from triton_runtime.gateway.connections import Connections
from triton_runtime.gateway.door import Door
from triton_runtime.gateway.exchange import Exchange
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.keys import Keys
from triton_runtime.gateway.lanes import unattended
from triton_runtime.gateway.triton import Triton
from triton_runtime.gateway.upstream import ModelRoute
from triton_runtime.host.admin_key import HEADER
from triton_runtime.host.ports import Endpoint

MAX_BYTES = MAX_MILLISECONDS = 2**31 - 1
# What is in the path of each closed API, over HTTP or gRPC.
CLOSED = {
    "model-repository": r"v2/repository|Service/Repository",
    "shared-memory": r"v2/\w+sharedmemory|Service/\w+SharedMemory",
    "logging": r"v2/logging|Service/LogSettings",
    "trace": r"trace/setting|Service/TraceSetting",
}
((GRPC_HEADER, _),) = key_metadata({HEADER: ""})


def _closed_paths(left_to_triton: Collection[str]) -> re.Pattern[str]:
    """The user's own flag wins for the APIs that it names."""
    return re.compile(
        "|".join(CLOSED[api] for api in CLOSED.keys() - set(left_to_triton)) or "(?!)"
    )


class HttpRelay(Door):
    def __init__(
        self, connections: Connections, triton: Triton, keys: Keys, left_to_triton: Collection[str]
    ) -> None:
        super().__init__(connections)
        self._triton, self._keys, self._closed = triton, keys, _closed_paths(left_to_triton)

    def has_plain_errors(self, path: str) -> bool:
        return True

    async def answer(self, exchange: Exchange, receive: Receive, send: Send) -> None:
        scope, http = exchange.scope, self._triton.http
        offered = dict(scope["headers"]).get(HEADER.encode(), b"")
        if self._closed.search(scope["path"]) and not self._keys.has(offered):
            raise ApiError(403, f"This API is restricted, expecting header '{HEADER}'")
        body = Body(scope, receive, MAX_BYTES)
        await body.gather(self._connections.settings.max_body_bytes)
        if route := ModelRoute.at(scope["path"]):
            exchange.route = route.label
            await self._triton.pass_on(route, scope, body, send, secret=())
        else:
            reply = await http.pass_on(scope["raw_path"].decode(), None, scope, body, secret=())
            exchange.cleanup.callback(reply.close)
            await http.relay(reply, None, send)


class GrpcRelay(grpc.GenericRpcHandler):  # type: ignore[misc]
    def __init__(self, triton: Triton, keys: Keys, left_to_triton: Collection[str]) -> None:
        self._channel, self._keys = triton.grpc.channel, keys
        self._closed = _closed_paths(left_to_triton)

    async def _metadata(self, method: str, context: Any) -> list[tuple[str, Any]]:
        given = [(name, value) for name, value in context.invocation_metadata()]
        offered = dict(given).get(GRPC_HEADER, "").encode(errors="replace")
        if self._closed.search(method) and not self._keys.has(offered):
            cause = f"This protocol is restricted, expecting header '{GRPC_HEADER}'"
            await context.abort(grpc.StatusCode.UNAVAILABLE, cause)
        return given

    async def _once(self, method: str, request: bytes, context: Any) -> Any:
        metadata = await self._metadata(method, context)

        async def call() -> Any:
            return await self._channel.unary_unary(method)(request, metadata=metadata)

        try:
            return await asyncio.shield(unattended(call()))
        except grpc.RpcError as error:
            await context.abort(error.code(), error.details())

    async def _stream(self, method: str, requests: Any, context: Any) -> AsyncIterator[bytes]:
        metadata = await self._metadata(method, context)
        call = self._channel.stream_stream(method)(requests, metadata=metadata)
        try:
            async for reply in call:
                yield reply
        except grpc.RpcError as error:
            await context.abort(error.code(), error.details())
        finally:
            call.cancel()

    def service(self, details: Any) -> Any:
        if details.method.endswith("StreamInfer"):
            return grpc.stream_stream_rpc_method_handler(partial(self._stream, details.method))
        return grpc.unary_unary_rpc_method_handler(partial(self._once, details.method))

    async def listen(self, endpoint: Endpoint, age_seconds: float | None) -> Any:
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_BYTES)]
        # gRPC cancels the calls that cross a stop, but none that cross the end of this age.
        if age_seconds:
            age = min(math.ceil(age_seconds * 1000), MAX_MILLISECONDS)
            options.append(("grpc.max_connection_age_ms", age))
        server = grpc.aio.server(handlers=[self], options=options)
        try:
            server.add_insecure_port(authority(str(endpoint.address), endpoint.port))
        except RuntimeError:
            raise Error(f"port {endpoint.port} is taken. Stop what has it.") from None
        await server.start()
        return server
