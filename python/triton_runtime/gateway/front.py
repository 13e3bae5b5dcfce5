"""Every route of the gateway, and who may use it. Only what is listed here reaches a Triton."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import compile_path
from starlette.types import Receive, Send

from triton_runtime.base.errors import Error
from triton_runtime.base.process import in_thread
from triton_runtime.deployment import Mode
from triton_runtime.gateway.body import Body
from triton_runtime.gateway.door import Door
from triton_runtime.gateway.exchange import Exchange
from triton_runtime.gateway.failures import ApiError, is_plain
from triton_runtime.gateway.instance_metrics import instance_metrics
from triton_runtime.gateway.keys import ANYONE, USERS
from triton_runtime.gateway.lanes import unattended
from triton_runtime.gateway.metrics import Sample, instance_samples
from triton_runtime.gateway.routing import Router
from triton_runtime.gateway.serving import Service
from triton_runtime.gateway.upstream import ModelRoute

Result = TypeVar("Result")

EXTENSIONS = [
    *("binary_tensor_data", "classification", "model_configuration", "model_repository"),
    *("parameters", "schedule_policy", "sequence", "statistics"),
]


class Rule(NamedTuple):
    audience: str
    method: str
    template: str
    handler: Callable[[Request], Awaitable[Response]]
    max_body_bytes: int = 0
    """The body is read before the handler runs. With 0, that is left to the handler."""


def _shared(work: Callable[[], Coroutine[Any, Any, Result]]) -> Callable[[], Awaitable[Result]]:
    """Callers that ask together get one answer, since anyone may ask and each look is costly."""
    running: asyncio.Task[Result] | None = None

    def ask() -> Awaitable[Result]:
        nonlocal running
        running = running if running and not running.done() else unattended(work())
        return asyncio.shield(running)

    return ask


class Front(Door):
    """The gateway's own port. `more` are the routes beside those of health, metrics and KServe."""

    def __init__(self, service: Service, router: Router, more: Sequence[Rule]) -> None:
        super().__init__(service.connections, service.sites)
        self._gate, self._router, self._group = service.gate, router, router.group
        self._max_tensor_bytes = self._group.deployment.max_body_mib << 20
        self._is_director = self._group.deployment.mode is Mode.DIRECTOR
        self._faults, self._page = _shared(self._group.faults), _shared(self._whole_page)
        rules = [
            *more,
            Rule(ANYONE, "GET", "/v2/health/live", self._live),
            Rule(ANYONE, "GET", "/v2/health/ready", self._ready),
            Rule(ANYONE, "GET", "/health/ready", self._ready),
            Rule(ANYONE, "GET", "/health/live", self.liveness),
            Rule(USERS, "GET", "/metrics", self.metrics_page),
            Rule(USERS, "GET", "/v2", self._metadata),
        ]
        self._table = [(*compile_path(rule.template)[:2], rule) for rule in rules]

    async def _live(self, _: Request) -> Response:
        return JSONResponse({"live": True})  # KServe's client reads the body.

    async def liveness(self, request: Request) -> Response:
        """Answer the probe, which fails only where a restart of the whole service could help."""
        if not self._is_director and not await asyncio.to_thread(self._router.server, ""):
            raise ApiError(503, "Triton is neither up nor starting.")
        return await self._live(request)

    async def _version(self) -> str:
        if not self._is_director:
            return await asyncio.to_thread(next(iter(self._group)).client.version)
        for instance in self._group:
            if instance.is_up():
                with suppress(Error):
                    return await in_thread(instance.client.version)
        raise ApiError(503, "No instance is up. Try again soon.")

    async def _ready(self, request: Request) -> Response:
        if faults := await self._faults():
            if not self._gate.is_user(request.scope):  # The causes have the models' names.
                raise ApiError(503, "The server is not ready. Send an API key to see why.")
            raise ApiError(503, f"{'; '.join(faults)}.")
        return JSONResponse({"ready": True})

    async def _metadata(self, _: Request) -> Response:
        version = await self._version()
        return JSONResponse({"name": "triton", "version": version, "extensions": EXTENSIONS})

    async def _whole_page(self) -> str:
        samples: list[Sample] = []
        for snapshot, triton in zip(
            await self._group.snapshots(), self._router.tritons.values(), strict=True
        ):
            samples += instance_samples(snapshot, triton.waiting, self._is_director)
        recorder = self._recorder
        own = recorder.metrics.page(samples, recorder.active, len(self._connections.open))
        return own + await instance_metrics(self._group)

    async def metrics_page(self, _: Request) -> Response:
        return PlainTextResponse(await self._page(), media_type="text/plain; version=0.0.4")

    def has_plain_errors(self, path: str) -> bool:
        is_for_operators = self._is_director or path.startswith("/deployment/")
        return is_plain(path) or (is_for_operators and not path.startswith("/v1/"))

    def _rule_for(self, exchange: Exchange) -> Rule:
        scope = exchange.scope
        path = scope["path"].removesuffix("/") or "/"
        for pattern, label, rule in self._table:
            if found := pattern.fullmatch(path):
                exchange.route, scope["path_params"] = label, found.groupdict()
                self._gate.admit(scope, rule.audience)
                if scope["method"].replace("HEAD", "GET") != rule.method:
                    raise ApiError(405, f"Use {rule.method} here.")
                return rule
        page = "director" if self._is_director else "gateway"
        raise ApiError(404, f"There is no such route. triton-runtime manual {page} finds the list.")

    async def answer(self, exchange: Exchange, receive: Receive, send: Send) -> None:
        scope = exchange.scope
        if route := ModelRoute.at(scope["path"]):
            exchange.route = route.label
            self._gate.admit(scope, USERS)
            body = Body(scope, receive, self._max_tensor_bytes)
            # Before a Triton is chosen, which then counts as busy.
            await body.gather(self._connections.settings.max_body_bytes)
            await self._router.pass_on(route, scope, body, send)
            return
        rule = self._rule_for(exchange)
        if rule.max_body_bytes:
            receive = await Body(scope, receive, rule.max_body_bytes).replayed()
        await (await rule.handler(Request(scope, receive)))(scope, receive, send)


class MetricsPort(Door):
    """A port that has only the metrics."""

    def __init__(self, service: Service, front: Front, audience: str) -> None:
        super().__init__(service.connections, service.sites)
        self._gate, self._front, self._audience = service.gate, front, audience

    def has_plain_errors(self, path: str) -> bool:
        return True

    async def answer(self, exchange: Exchange, receive: Receive, send: Send) -> None:
        scope = exchange.scope
        if scope["path"].removesuffix("/") != "/metrics":
            raise ApiError(404, "This port has only /metrics.")
        exchange.route = "/metrics"
        self._gate.admit(scope, self._audience)
        await (await self._front.metrics_page(Request(scope)))(scope, receive, send)
