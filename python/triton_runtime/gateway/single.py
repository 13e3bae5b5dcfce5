"""The gateway in front of one Triton."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from psutil import Process
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Scope, Send

from triton_runtime import client
from triton_runtime.base.errors import Error
from triton_runtime.base.outlet import Outlet
from triton_runtime.base.text import Json
from triton_runtime.client.http import ASKING_SECONDS, Client
from triton_runtime.gateway.administration import Administration
from triton_runtime.gateway.body import Body
from triton_runtime.gateway.catalog import Catalog
from triton_runtime.gateway.dashboard import dashboard_rules
from triton_runtime.gateway.dashboard.scene import Place, Scene
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.front import Front, MetricsPort, Rule
from triton_runtime.gateway.grpc_relay import GrpcRelay
from triton_runtime.gateway.http_relay import HttpRelay
from triton_runtime.gateway.keys import ANYONE, OPERATORS, USERS, Gate, Keys
from triton_runtime.gateway.metrics import Sight
from triton_runtime.gateway.routes import api_rules
from triton_runtime.gateway.serving import Port, Service, Setup
from triton_runtime.gateway.triton import Triton
from triton_runtime.gateway.upstream import ModelRoute
from triton_runtime.host.gpus import Gpu
from triton_runtime.host.invocation import RESTRICTION_FLAGS, Invocation
from triton_runtime.host.ports import any_exposed
from triton_runtime.host.sockets import Sockets
from triton_runtime.serving.live import health
from triton_runtime.serving.live.bulletin import Bulletin
from triton_runtime.settings.serving import OPEN_METRICS

MAX_TENSOR_BYTES = 2**31


class _SingleScene(Scene):
    def __init__(
        self, triton: Triton, survey: Callable[[], list[health.Health]], setup: Setup
    ) -> None:
        self._triton, self._survey, self._read_gpus = triton, survey, setup.read_gpus

    def _place(self) -> Place:
        try:
            return Place("Triton", self._triton.server(), self._survey())
        except Error:
            return Place("Triton", None, [], "it does not answer, and may be starting")

    async def places(self) -> Sequence[Place]:
        return [await asyncio.to_thread(self._place)]

    async def gpus(self) -> Sequence[Gpu]:
        return await asyncio.to_thread(self._read_gpus)


class SingleFront(Front):
    def __init__(
        self,
        service: Service,
        setup: Setup,
        catalog: Catalog,
        triton: Triton,
        flags: Invocation,
        is_fixed: bool,
    ) -> None:
        self._is_fixed = is_fixed
        self._triton, self._flags, self._hashes = triton, flags, setup.hashes
        self._control = client.connect(client.control_endpoint(flags.endpoints), flags)
        self._configs: dict[object, Json] = {}
        (metrics,) = (endpoint for endpoint in flags.endpoints if endpoint.protocol == "metrics")
        self._scraper = Client(metrics.host, metrics.port, ASKING_SECONDS)
        index = Rule(OPERATORS, "POST", "/v2/repository/index", self._index)
        page = dashboard_rules(
            _SingleScene(triton, self._survey, setup), catalog, setup.hashes, USERS
        )
        rules = [*api_rules(catalog, setup.gateway), *page, index]
        super().__init__(service, MAX_TENSOR_BYTES, rules)

    async def _index(self, _: Request) -> Response:
        return JSONResponse(await asyncio.to_thread(self._control.index))

    def _survey(self) -> list[health.Health]:
        return health.survey(self._control, self._triton.server(), self._configs)

    async def faults(self) -> list[str]:
        models, flags = await asyncio.to_thread(self._survey), self._flags
        loaded = [model for model in models if model.is_loaded]
        if not loaded and flags.loads_all:
            return ["No model is loaded"]
        # The first start needed them all, but a restart goes on without one that no longer loads.
        needs_all = self._is_fixed and flags.exits_on_error
        needed = loaded + [model for model in models if needs_all and model.state == "failed"]
        absent = set(Bulletin.of(Process()).returning) - {model.name for model in loaded}
        unwell = (f"{one.name}: {one.problem}" for one in needed if one.state != health.READY)
        return [*unwell, *(f"{name} is being loaded again" for name in sorted(absent))]

    async def liveness(self, request: Request) -> Response:
        if not await asyncio.to_thread(self._triton.server):
            raise ApiError(503, "Triton is neither up nor starting.")
        return await super().liveness(request)

    async def version(self) -> str:
        return await asyncio.to_thread(self._control.version)

    def _look(self, down: Sight) -> tuple[Sequence[Sight], str]:
        with suppress(Error):
            if server := self._triton.server():
                hashed = self._hashes.of(server, self._survey())
                return [down._replace(is_up=True, models=hashed)], self._scraper.text("/metrics")
        return [down], ""

    async def metrics(self) -> tuple[Sequence[Sight], str]:
        down = Sight(None, False, (), Bulletin.of(Process()), self._triton.waiting)
        return await asyncio.to_thread(self._look, down)

    async def pass_on(self, route: ModelRoute, scope: Scope, body: Body, send: Send) -> None:
        await self._triton.pass_on(route, scope, body, send)


def _index_keys(setup: Setup, store: Path, is_exposed: bool, flags: Invocation) -> Keys:
    """Return the keys of the one route for operators on the gateway's own port."""
    if own := flags.restrictions("http").get("model-repository"):
        return Keys(own[1])
    if not setup.access.restrict:
        return Keys(None)
    return Keys.of_operators(setup.access, store, is_exposed)


async def serve(
    setup: Setup,
    outlet: Outlet,
    flags: Invocation,
    sockets: Sockets,
    store: Path,
    chosen: str | None,
) -> None:
    """Serve until SIGTERM. `flags` are Triton's, and `chosen` is TRITON_MODEL."""
    is_exposed = any_exposed(sockets.held)
    keys = {name: dict(flags.restrictions(name).values()) for name in RESTRICTION_FLAGS}
    triton = Triton("Triton", flags.endpoints, setup.limits, keys)
    service = Service(setup, outlet, _index_keys(setup, store, is_exposed, flags), is_exposed)
    tokenizer = setup.gateway.tokenizer
    catalog = Catalog(triton, flags.repositories, tokenizer, chosen, setup.hub_names)
    front = SingleFront(service, setup, catalog, triton, flags, sockets.is_fixed)
    admins = Keys(None)
    if sockets.is_restricted:
        admins = service.watching(Keys.of_operators(setup.access, store, is_needed=True))

    def administration(protocol: str) -> Administration:
        gate = Gate(service.gate.users, admins)
        return Administration(gate, flags.restrictions(protocol), sockets.is_fixed)

    ports, grpc_servers = [], []
    for endpoint in sockets.held:
        if endpoint.protocol == "grpc":
            relay = GrpcRelay(service, triton, administration("grpc"))
            grpc_servers.append(await relay.listen(endpoint, flags.shares_port("grpc")))
        elif endpoint.protocol == "http":
            door = HttpRelay(service, triton, administration("http"))
            ports.append(Port(door, endpoint, is_shared=flags.shares_port("http")))
        elif endpoint.protocol == "metrics":
            ports.append(Port(MetricsPort(service, front, USERS), endpoint))
        elif endpoint.protocol == OPEN_METRICS:
            ports.append(Port(MetricsPort(service, front, ANYONE), endpoint, has_tls=False))
        else:
            ports.append(Port(front, endpoint))

    async def stop_grpc() -> None:
        for server in grpc_servers:
            await server.stop(flags.exit_seconds)

    await service.serve(front, ports, flags.exit_seconds, stop_grpc)
