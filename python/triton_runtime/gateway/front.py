"""Every route of the gateway, and who may use it. Only what is listed here reaches a Triton."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple
from urllib.parse import quote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from triton_runtime.base.errors import Error
from triton_runtime.gateway.failures import ApiError, is_plain
from triton_runtime.gateway.guard import Body, has_key, require_api_key
from triton_runtime.host.admin_key import HEADER

# Passed on without a framework, and a piece at a time.
MODEL_ROUTE = re.compile(
    r"/v2/models/(?P<model>[^/]+)(?P<rest>(?:/versions/(?P<version>[0-9]+))?"
    r"(?:/(?P<action>infer|generate|generate_stream|config|ready|stats))?)"
)
API_ROUTES = ("/v1/", "/v2/rerank", "/models/")
EXTENSIONS = [
    *("binary_tensor_data", "classification", "model_configuration", "model_repository"),
    *("parameters", "schedule_policy", "sequence", "statistics"),
]
ANYONE, USERS, OPERATORS = "anyone", "users", "operators"


class Rule(NamedTuple):
    audience: str
    method: str
    pattern: str
    handler: Callable[..., Awaitable[Response]]
    """It takes the request, and the pattern's groups."""


class ModelRoute(NamedTuple):
    model: str
    version: str | None
    action: str | None
    path: str


class Front(ABC):
    """A subclass says what is behind it: one Triton, or a director's instances."""

    no_such_route = "There is no such route. docs/gateway.md lists them."
    has_only_plain_errors = False

    def __init__(
        self,
        api: ASGIApp,
        keys: tuple[str | None, str | None],
        max_tensor_bytes: int,
        more: Sequence[Rule],
    ) -> None:
        """`keys` are the users' and the operators'."""
        self._api, (self._api_key, self._admin_key) = api, keys
        self._max_tensor_bytes = max_tensor_bytes
        self._table = [
            Rule(ANYONE, "GET", "/v2/health/live", self._live),
            Rule(ANYONE, "GET", "(?:/v2)?/health/ready", self._ready),
            Rule(USERS, "GET", "/v2", self._metadata),
            Rule(USERS, "GET", "/metrics", self._metrics),
            *more,
        ]

    @abstractmethod
    async def faults(self) -> list[str]: ...

    @abstractmethod
    async def version(self) -> str: ...

    @abstractmethod
    async def metrics(self) -> str: ...

    @abstractmethod
    async def pass_on(self, route: ModelRoute, scope: Scope, body: Body, send: Send) -> None: ...

    async def _live(self, _: Request) -> Response:
        return Response()

    async def _ready(self, _: Request) -> Response:
        if faults := await self.faults():
            raise ApiError(503, f"{'; '.join(faults)}.")
        return Response()

    async def _metadata(self, _: Request) -> Response:
        version = await self.version()
        return JSONResponse({"name": "triton", "version": version, "extensions": EXTENSIONS})

    async def _metrics(self, _: Request) -> Response:
        return PlainTextResponse(await self.metrics(), media_type="text/plain; version=0.0.4")

    def _admit(self, scope: Scope, audience: str) -> None:
        if audience == OPERATORS and self._admin_key:
            if not has_key(scope, self._admin_key, HEADER):
                advice = "Set TRITON_ADMIN_KEY to the key."
                raise ApiError(403, f"This needs the header {HEADER}. {advice}")
        elif audience != ANYONE:
            require_api_key(scope, self._api_key)

    async def _handle(self, request: Request) -> Response:
        for audience, method, pattern, handler in self._table:
            if found := re.fullmatch(pattern, request.scope["path"]):
                self._admit(request.scope, audience)
                if request.method != method:
                    raise ApiError(405, f"Use {method} here.")
                try:
                    return await handler(request, *found.groups())
                except Error as error:
                    raise ApiError(503, str(error)) from None
        raise ApiError(404, self.no_such_route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        try:
            if path.startswith(API_ROUTES):
                await self._api(scope, receive, send)
            elif found := MODEL_ROUTE.fullmatch(path):
                self._admit(scope, USERS)
                quoted = f"/v2/models/{quote(found['model'], safe='')}{found['rest']}"
                route = ModelRoute(found["model"], found["version"], found["action"], quoted)
                body = await Body(scope, receive, self._max_tensor_bytes).begin()
                await self.pass_on(route, scope, body, send)
            else:
                await (await self._handle(Request(scope, receive)))(scope, receive, send)
        except ApiError as error:
            await error.response(self.has_only_plain_errors or is_plain(path))(scope, receive, send)
        except ClientDisconnect:
            return
