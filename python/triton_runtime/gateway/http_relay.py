"""Triton's own HTTP port, with the gateway in its place."""

import re

from starlette.types import Receive, Send

from triton_runtime.gateway.administration import (
    LOGGING,
    REPOSITORY,
    SHARED_MEMORY,
    TRACE,
    Administration,
)
from triton_runtime.gateway.body import Body
from triton_runtime.gateway.door import Door
from triton_runtime.gateway.exchange import Exchange
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.json_outline import require_shallow
from triton_runtime.gateway.keys import USERS
from triton_runtime.gateway.serving import Service
from triton_runtime.gateway.triton import Triton, require_get_or_post
from triton_runtime.gateway.upstream import ModelRoute

MAX_BYTES = 2**31 - 1
HEALTH = re.compile(r"/v2/health/(live|ready)")
METADATA = re.compile(r"/v2|/v2/models/stats")
ADMINISTRATION = {
    REPOSITORY: re.compile(r"/v2/repository(/[^/]+)?/(index|models/[^/]+/(un)?load)"),
    SHARED_MEMORY: re.compile(r"/v2/(system|cuda)sharedmemory(/region/[^/]+)?/\w+"),
    LOGGING: re.compile(r"/v2/logging"),
    TRACE: re.compile(r"/v2(/models/[^/]+(/versions/\d+)?)?/trace/setting"),
}


class HttpRelay(Door):
    def __init__(self, service: Service, triton: Triton, administration: Administration) -> None:
        super().__init__(service.connections, service.sites)
        self._triton, self._administration = triton, administration

    def has_plain_errors(self, path: str) -> bool:
        return True

    async def answer(self, exchange: Exchange, receive: Receive, send: Send) -> None:
        scope, gate = exchange.scope, self._administration.gate
        # As it was sent, so that we and Triton cannot take it for different routes.
        path = scope["raw_path"].decode("latin-1")
        api = next((api for api, route in ADMINISTRATION.items() if route.fullmatch(path)), None)
        if api:
            self._administration.admit(scope, api, changes_models=path.endswith("load"))
            body = Body(scope, receive, MAX_BYTES)
            require_shallow(await body.whole())
        elif HEALTH.fullmatch(path) or METADATA.fullmatch(path):
            if not HEALTH.fullmatch(path):
                gate.admit(scope, USERS)
            body = Body(scope, receive, 0)
            await body.whole()
        elif route := ModelRoute.at(scope["path"]):
            exchange.route = route.label
            gate.admit(scope, USERS)
            body = Body(scope, receive, MAX_BYTES)
            await self._triton.pass_on(route, scope, body, send, secret=self._secret)
            return
        else:
            raise ApiError(404, "Triton has no such route.")
        require_get_or_post(scope)
        reply = await self._triton.http.pass_on(path, None, scope, body, self._secret, {})
        exchange.cleanup.callback(reply.close)
        await self._triton.http.relay(reply, None, send)

    @property
    def _secret(self) -> tuple[bytes, ...]:
        """The headers to withhold, since Triton can be told to show any header to a model."""
        return (b"authorization",) if self._administration.gate.users else ()
