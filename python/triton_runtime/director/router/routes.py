"""Every route, and who may use it. Only what is listed here reaches an instance."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import quote

import aiohttp
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from triton_runtime.base.errors import Error
from triton_runtime.director.router import metrics
from triton_runtime.director.router.control import ControlRoutes
from triton_runtime.director.router.member import Member, in_thread
from triton_runtime.director.router.traffic import Traffic
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.guard import Body, has_key, require_api_key
from triton_runtime.gateway.proxy import Unreachable, forward
from triton_runtime.host.admin_key import HEADER

Handler = Callable[..., Awaitable[Response]]

# Checked first, and passed on without a framework: every inference comes this way.
MODEL_ROUTE = re.compile(
    r"/v2/models/(?P<model>[^/]+)(?P<rest>(?:/versions/(?P<version>[0-9]+))?"
    r"(?:/(?P<action>infer|generate|generate_stream|config|ready|stats))?)"
)
CHANGE_ROUTE = "/v2/repository/models/([^/]+)/(load|unload)"
EXTENSIONS = [
    *("binary_tensor_data", "classification", "model_configuration", "model_repository"),
    *("parameters", "schedule_policy", "sequence", "statistics"),
]
ANYONE, USERS, OPERATORS = "anyone", "users", "operators"


class Routes:
    def __init__(
        self,
        traffic: Traffic,
        session: aiohttp.ClientSession,
        openai: ASGIApp,
        admin_key: str | None,
        api_key: str | None,
    ) -> None:
        self._traffic, self._fleet = traffic, traffic.fleet
        self._session, self._openai = session, openai
        self._admin_key, self._api_key = admin_key, api_key
        control = ControlRoutes(traffic, traffic.fleet)
        self._table: list[tuple[str, str, str, Handler]] = [
            (ANYONE, "GET", "/v2/health/live", self._live),
            (ANYONE, "GET", "(?:/v2)?/health/ready", self._ready),
            (USERS, "GET", "/v2", self._metadata),
            (USERS, "GET", "/metrics", self._metrics),
            (OPERATORS, "POST", "/v2/repository/index", control.index),
            (OPERATORS, "POST", CHANGE_ROUTE, control.change_model),
            (OPERATORS, "GET", "/director/status", control.status),
            (OPERATORS, "GET", "/director/events", control.events),
            (OPERATORS, "GET", "/director/profiles/([^/]+)", control.profile),
            (OPERATORS, "POST", "/director/profiles/([^/]+)/load", control.load_profile),
            (OPERATORS, "POST", "/director/profiles/([^/]+)/unload", control.unload_profile),
        ]

    async def _live(self, _: Request) -> Response:
        return Response()

    async def _ready(self, _: Request) -> Response:
        if faults := list(self._fleet.faults()):
            raise ApiError(503, f"{'; '.join(faults)}.")
        return Response()

    async def _metadata(self, _: Request) -> Response:
        for member in filter(Member.is_up, self._fleet):
            with suppress(Error):
                version = await in_thread(member.client.version)
                metadata = {"name": "triton", "version": version, "extensions": EXTENSIONS}
                return JSONResponse(metadata)
        raise ApiError(503, "No instance is up. Try again soon.")

    async def _metrics(self, _: Request) -> Response:
        page = await metrics.gather(self._fleet)
        return PlainTextResponse(page, media_type="text/plain; version=0.0.4")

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
                return await handler(request, *found.groups())
        raise ApiError(404, "The director has no such route. docs/director.md lists them.")

    async def _pass_on(
        self, found: re.Match[str], scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._admit(scope, USERS)
        model, may_load = found["model"], found["action"] not in ("ready", "stats")
        route = f"/v2/models/{quote(model, safe='')}{found['rest']}"
        body = await Body(scope, receive, self._fleet.config.max_body_mib << 20).begin()
        for others in reversed(range(len(self._fleet.members))):
            member = await self._traffic.choose(model, found["version"], may_load)
            try:
                with member.working_on(model):
                    url = member.client.url(route)
                    await forward(self._session, member.name, url, scope, body, send)
                return
            except Unreachable:
                await member.refresh()
                if not others:
                    raise

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if found := MODEL_ROUTE.fullmatch(scope["path"]):
                await self._pass_on(found, scope, receive, send)
            elif scope["path"].startswith("/v1/"):
                await self._openai(scope, receive, send)
            else:
                await (await self._handle(Request(scope, receive)))(scope, receive, send)
        except ApiError as error:
            await error.response(as_kserve=True)(scope, receive, send)
        except ClientDisconnect:
            return
