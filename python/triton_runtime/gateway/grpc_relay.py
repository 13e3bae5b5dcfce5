"""Triton's own gRPC port, with the gateway in its place.

A call that reaches Triton is never cancelled as it ends, because that can crash Triton 2.51.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

import grpc
from google.protobuf.message import DecodeError

from triton_runtime.base.errors import Error
from triton_runtime.base.protocol import messages
from triton_runtime.client.grpc import SERVICE, key_metadata
from triton_runtime.client.http import authority
from triton_runtime.gateway.administration import (
    LOGGING,
    REPOSITORY,
    SHARED_MEMORY,
    TRACE,
    Administration,
    RestrictedApi,
)
from triton_runtime.gateway.exchange import Exchange
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.keys import USERS
from triton_runtime.gateway.lanes import unattended
from triton_runtime.gateway.listeners import forward
from triton_runtime.gateway.reread import Reread
from triton_runtime.gateway.routing import PoolRouter, Router
from triton_runtime.gateway.screening import Screened, screen_grpc
from triton_runtime.gateway.serving import Service
from triton_runtime.host.admin_key import HEADER
from triton_runtime.host.credentials import Identity
from triton_runtime.host.ports import Endpoint
from triton_runtime.server.pool.errors import ChangeError

MAX_BYTES = MAX_MILLISECONDS = 2**31 - 1
# A stream whose client has left gets this long to end. Only a cancellation stops a longer one.
ENDING_SECONDS = 2

INFER, STREAM, HEALTH_CHECK = "ModelInfer", "ModelStreamInfer", "/grpc.health.v1.Health/Check"
HEALTH = ("ServerLive", "ServerReady", "Check")
FOR_USERS = (
    *(INFER, STREAM, "ModelConfig", "ModelMetadata", "ModelReady", "ModelStatistics"),
    "ServerMetadata",
)
ADMINISTRATION = {
    **dict.fromkeys(
        ("RepositoryIndex", "RepositoryModelLoad", "RepositoryModelUnload"), REPOSITORY
    ),
    **{
        f"{kind}SharedMemory{action}": SHARED_MEMORY
        for kind in ("System", "Cuda")
        for action in ("Status", "Register", "Unregister")
    },
    "LogSettings": LOGGING,
    "TraceSetting": TRACE,
}
METHODS = {f"{SERVICE}/{name}" for name in (*HEALTH, *FOR_USERS, *ADMINISTRATION)} | {HEALTH_CHECK}
((ADMIN_METADATA, _),) = key_metadata({HEADER: ""})

CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    409: grpc.StatusCode.FAILED_PRECONDITION,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
    504: grpc.StatusCode.DEADLINE_EXCEEDED,
}
STATUSES = {code: status for status, code in CODES.items()}


def _scope_of(method: str, context: Any) -> dict[str, Any]:
    """Describe a call as an HTTP request, for the code that checks keys and keeps records."""
    headers = [
        (HEADER.encode() if name == ADMIN_METADATA else name.encode(), value.encode())
        for name, value in context.invocation_metadata()
        if isinstance(value, str)
    ]
    address = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
    return {"method": "POST", "raw_path": method.encode(), "headers": headers, "client": [address]}


def _parsed(name: str, raw: bytes) -> Any:
    """Parse the request of the method with this name, so that Triton gets none that is damaged."""
    try:
        return getattr(messages("service_pb2"), f"{name}Request").FromString(raw)
    except DecodeError:
        raise ApiError(400, f"The message is not a {name}Request.") from None


async def _forward_replies(call: Any, context: Any, on_reply: Callable[[], None]) -> None:
    """Read a stream to its end, whether or not its client is still there."""
    async for reply in call:
        on_reply()
        with suppress(Exception):  # gRPC has several for a client that has left.
            await context.write(reply)


def _credentials(tls: Reread[Identity]) -> Any:
    """Return credentials that give each new connection the newest certificate."""

    def newest() -> Any:
        return grpc.ssl_server_certificate_configuration([(tls.value.key, tls.value.certificate)])

    return grpc.dynamic_ssl_server_credentials(newest(), newest)


class GrpcRelay(grpc.GenericRpcHandler):  # type: ignore[misc]
    def __init__(self, service: Service, router: Router, administration: Administration) -> None:
        self._service, self._router, self._administration = service, router, administration
        ((self._instance, self._triton),) = router.tritons.items()

    def _admit(self, name: str, scope: dict[str, Any]) -> None:
        if api := ADMINISTRATION.get(name):
            self._administration.admit(scope, api, changes_models=name.endswith(("Load", "Unload")))
        elif name not in HEALTH:
            self._administration.gate.admit(scope, USERS)

    @asynccontextmanager
    async def _answering(self, method: str, context: Any) -> AsyncIterator[Exchange]:
        """Admit a call, record it, and turn any failure into its gRPC status."""
        scope = _scope_of(method, context)
        with Exchange(self._service.connections.recorder, scope) as exchange:
            exchange.route = method
            try:
                self._admit(method.rpartition("/")[2], scope)
                yield exchange
                exchange.status = 200
                return
            except RestrictedApi:
                exchange.status, code = 403, grpc.StatusCode.UNAVAILABLE  # As Triton has it.
                details = f"This protocol is restricted, expecting header '{ADMIN_METADATA}'"
            except ApiError as error:
                exchange.status, details = error.status, str(error)
                code = CODES.get(error.status, grpc.StatusCode.INTERNAL)
            except grpc.RpcError as error:
                code, details = error.code(), error.details()
                exchange.status = STATUSES.get(code, 500)
        await context.abort(code, details)

    def _metadata(self, context: Any) -> list[tuple[str, Any]]:
        withheld = "authorization" if self._administration.gate.users else None
        return [(name, value) for name, value in context.invocation_metadata() if name != withheld]

    async def _screened(self, raw: bytes) -> tuple[str, Screened]:
        """Return the model that an inference request is for, and what it asks of it."""
        request = _parsed(INFER, raw)
        screened = screen_grpc(request)
        await self._router.choose(request.model_name)
        await self._triton.require_classifiable(request.model_name, screened.classified)
        return request.model_name, screened

    async def _send(
        self, method: str, raw: bytes, metadata: list[Any], more: Mapping[str, str]
    ) -> Any:
        call = self._triton.grpc.channel.unary_unary(method)
        return await call(raw, metadata=[*metadata, *more.items()])

    async def _is_for_pool(self, name: str, request: Any) -> bool:
        """Have the instance pool act on a call, if there is one. Return whether that answers it."""
        if not isinstance(router := self._router, PoolRouter):
            return False
        if name in ("ModelConfig", "ModelMetadata"):
            await router.choose(request.name)
        # A load with parameters brings a config or files of its own, which only Triton takes.
        if not name.endswith(("Load", "Unload")) or (name.endswith("Load") and request.parameters):
            return False
        from triton_runtime.server.pool.loader import LoadOptions  # A pool has imported it already.

        router.require_known(model := request.model_name)
        is_load = name.endswith("Load")
        change = (
            router.pool.load(model, None, LoadOptions())
            if is_load
            else router.pool.unload(model, None)
        )
        try:
            await change.outcome()
        except ChangeError as error:
            raise ApiError(error.status, str(error)) from None
        return True

    async def _once(self, method: str, _requests: Any, context: Any) -> Any:
        async with self._answering(method, context) as exchange:
            name, metadata = method.rpartition("/")[2], self._metadata(context)
            if name in HEALTH:
                raw = b""  # Triton needs nothing of it, and anyone may send one of any size.
            elif (raw := await context.read()) is grpc.aio.EOF:
                raise ApiError(400, "The call has no message.")
            exchange.holds(len(raw))
            send = partial(self._send, method, raw, metadata)
            if name == INFER:
                model, screened = await self._screened(raw)
                with self._instance.working_on(model):
                    reply = await self._triton.run_in_turn(model, send, screened.rows)
            elif name not in HEALTH and await self._is_for_pool(name, _parsed(name, raw)):
                reply = b""  # The answers to a load and an unload have no fields.
            else:
                reply = await asyncio.shield(unattended(send({})))
            exchange.size = len(reply)
            return reply

    async def _stream(self, method: str, requests: Any, context: Any) -> None:
        refusals: list[ApiError] = []
        models: set[str] = set()

        def note_use() -> None:
            """Keep the models from being unloaded as idle. An open stream alone does not."""
            for model in models:
                self._instance.note_use(model)

        async def screened() -> AsyncIterator[bytes]:
            """End at a refusal. An exception here would cancel the call."""
            try:
                async for raw in requests:
                    model, _ = await self._screened(raw)
                    if model in self._instance.ready:
                        models.add(model)
                    note_use()
                    yield raw
            except ApiError as error:
                refusals.append(error)

        async with self._answering(method, context):
            start = self._triton.grpc.channel.stream_stream(method)
            call = start(screened(), metadata=self._metadata(context))
            try:
                await asyncio.shield(unattended(_forward_replies(call, context, note_use)))
            except asyncio.CancelledError:
                asyncio.get_running_loop().call_later(ENDING_SECONDS, call.cancel)
                raise
            if refusals:
                raise refusals[0]

    def service(self, details: Any) -> Any:
        if details.method not in METHODS:
            return None
        if details.method.endswith(STREAM):
            return grpc.stream_stream_rpc_method_handler(partial(self._stream, details.method))
        # As a stream, so that no message is read before the key has been checked.
        return grpc.stream_unary_rpc_method_handler(partial(self._once, details.method))

    async def listen(self, endpoint: Endpoint, is_shared: bool) -> Any:
        options = [
            ("grpc.so_reuseport", int(is_shared)),
            ("grpc.max_receive_message_length", MAX_BYTES),
        ]
        # gRPC cancels the calls that cross a stop, but none that cross the end of this age.
        if age_seconds := self._service.connections.settings.grpc_age_seconds:
            age = min(math.ceil(age_seconds * 1000), MAX_MILLISECONDS)
            options.append(("grpc.max_connection_age_ms", age))
        server = grpc.aio.server(handlers=[self], options=options)
        waiting = self._service.listeners.take_waiting(endpoint)
        address = authority(str(endpoint.address), endpoint.port)
        try:
            if tls := self._service.tls:
                server.add_secure_port(address, _credentials(tls))
            else:
                server.add_insecure_port(address)
        except RuntimeError:
            raise Error(f"port {endpoint.port} is taken. Stop what has it.") from None
        await server.start()
        if not is_shared:
            self._service.listeners.keep_grpc(endpoint)
        for client in waiting:
            unattended(forward(client, endpoint))
        return server
