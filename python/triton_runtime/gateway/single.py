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
from triton_runtime.gateway.body import Body
from triton_runtime.gateway.catalog import Catalog
from triton_runtime.gateway.dashboard import dashboard_rules
from triton_runtime.gateway.dashboard.scene import Place, Scene
from triton_runtime.gateway.door import Door
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.front import Front, Rule
from triton_runtime.gateway.keys import OPERATORS, USERS, Keys
from triton_runtime.gateway.metrics import Sight
from triton_runtime.gateway.relay import GrpcRelay, HttpRelay
from triton_runtime.gateway.routes import api_rules
from triton_runtime.gateway.serving import Service, Setup
from triton_runtime.gateway.triton import Triton
from triton_runtime.gateway.upstream import ModelRoute
from triton_runtime.host.gpus import Gpu
from triton_runtime.host.invocation import RESTRICTION_FLAGS, Invocation
from triton_runtime.host.ports import Endpoint, endpoint_of
from triton_runtime.serving.live import health
from triton_runtime.serving.live.bulletin import Bulletin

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
        self, service: Service, setup: Setup, catalog: Catalog, triton: Triton, flags: Invocation
    ) -> None:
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
        super().__init__(service.connections, service.gate, MAX_TENSOR_BYTES, rules)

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
        needs_all = flags.control_mode == "none" and flags.exits_on_error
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


def _operators(setup: Setup, store: Path, is_exposed: bool, flags: Invocation) -> Keys:
    if own := flags.restrictions("http").get("model-repository"):
        return Keys(own[1])
    return (
        Keys.of_operators(setup.access, store, is_exposed) if setup.access.restrict else Keys(None)
    )


async def serve(
    setup: Setup,
    outlet: Outlet,
    flags: Invocation,
    relayed: Sequence[Endpoint],
    store: Path,
    chosen: str | None,
) -> None:
    """`flags` are Triton's, `relayed` the ports that we hold for it, and `chosen` TRITON_MODEL."""
    own = endpoint_of(setup.listening, "openai")
    keys = {name: dict(flags.restrictions(name).values()) for name in RESTRICTION_FLAGS}
    triton = Triton("Triton", flags.endpoints, setup.limits, keys)
    service = Service(setup, outlet, _operators(setup, store, not own.address.is_loopback, flags))
    tokenizer = setup.gateway.tokenizer
    catalog = Catalog(triton, flags.repositories, tokenizer, chosen, setup.hub_names)
    doors: list[tuple[Door, Endpoint]] = [
        (SingleFront(service, setup, catalog, triton, flags), own)
    ]
    grpc_servers = []
    for endpoint in relayed:
        admins = service.watching(Keys.of_operators(setup.access, store, is_needed=True))
        relay = triton, admins, flags.restrictions(endpoint.protocol)
        if endpoint.protocol == "http":
            doors.append((HttpRelay(service.connections, *relay), endpoint))
        else:
            age = setup.gateway.grpc_age_seconds
            grpc_servers.append(await GrpcRelay(*relay).listen(endpoint, age))

    async def stop_grpc() -> None:
        for server in grpc_servers:
            await server.stop(flags.exit_seconds)

    await service.serve(doors, flags.exit_seconds, stop_grpc)
