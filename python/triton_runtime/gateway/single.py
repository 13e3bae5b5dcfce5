"""The gateway in front of one Triton."""

import asyncio
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Scope, Send

from triton_runtime import client
from triton_runtime.base.errors import Error
from triton_runtime.client.http import ASKING_SECONDS, Client
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.front import OPERATORS, Front, ModelRoute, Rule
from triton_runtime.gateway.guard import Body
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.launch import find_server
from triton_runtime.host.ports import UnixEndpoint
from triton_runtime.serving.live import health

MAX_TENSOR_BYTES = 2**31


class SingleFront(Front):
    def __init__(self, api: ASGIApp, invocation: Invocation, key: str | None) -> None:
        self._invocation = invocation
        self._session: Any = None
        self._endpoints = {endpoint.protocol: endpoint for endpoint in invocation.endpoints}
        self._asked = client.control_endpoint(invocation.endpoints)
        self._control = client.connect(self._asked, invocation)
        closed = invocation.restrictions(self._asked.protocol)
        _, admin_key = closed.get("model-repository", ("", None))
        index = Rule(OPERATORS, "POST", "/v2/repository/index", self._index)
        super().__init__(api, (key, admin_key), MAX_TENSOR_BYTES, [index])

    async def _index(self, _: Request) -> Response:
        return JSONResponse(await asyncio.to_thread(self._control.index))

    def _survey(self) -> list[health.Health]:
        return health.survey(self._control, find_server(self._asked))

    async def faults(self) -> list[str]:
        loaded = [model for model in await asyncio.to_thread(self._survey) if model.is_loaded]
        if not loaded and self._invocation.loads_all:
            return ["No model is loaded"]
        return [f"{model.name}: {model.problem}" for model in loaded if model.state != health.READY]

    async def version(self) -> str:
        return await asyncio.to_thread(self._control.version)

    async def metrics(self) -> str:
        if (endpoint := self._endpoints.get("metrics")) is None:
            raise Error("Triton's metrics are off. Set TRITON_ALLOW_METRICS=true.")
        asking = Client(endpoint.host, endpoint.port, ASKING_SECONDS)
        return await asyncio.to_thread(asking.text, "/metrics")

    async def pass_on(self, route: ModelRoute, scope: Scope, body: Body, send: Send) -> None:
        from triton_runtime.gateway import proxy  # aiohttp would be a fifth of the start.

        if (endpoint := self._endpoints.get("http")) is None:
            raise ApiError(404, "Triton's HTTP is off. Set TRITON_ALLOW_HTTP=true.")
        socket = endpoint.path if isinstance(endpoint, UnixEndpoint) else None
        self._session = self._session or proxy.open_session(socket)
        url = Client("localhost" if socket else endpoint.host, endpoint.port).url(route.path)
        await proxy.forward(self._session, "Triton", url, scope, body, send)
