"""The gateway of a deployment: its keys, its routes and its ports."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from triton_runtime.base.outlet import Outlet
from triton_runtime.deployment import Deployment, Mode
from triton_runtime.gateway.administration import Administration
from triton_runtime.gateway.catalog import Catalog
from triton_runtime.gateway.dashboard import dashboard_rules
from triton_runtime.gateway.dashboard.scene import PoolScene, Scene
from triton_runtime.gateway.front import Front, MetricsPort, Rule
from triton_runtime.gateway.grpc_relay import GrpcRelay
from triton_runtime.gateway.http_relay import HttpRelay
from triton_runtime.gateway.keys import ANYONE, OPERATORS, USERS, Gate, KeyMadeOnFirstUse, Keys
from triton_runtime.gateway.routes import api_rules
from triton_runtime.gateway.routing import PoolRouter, Router
from triton_runtime.gateway.serving import Port, Service, Setup
from triton_runtime.host import admin_key
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.ports import any_exposed
from triton_runtime.host.releases import StartedFrom
from triton_runtime.server.pool.group import InstanceGroup
from triton_runtime.settings.serving import OPEN_METRICS

if TYPE_CHECKING:
    from triton_runtime.gateway.control import ControlRoutes
    from triton_runtime.server.pool.instance_pool import InstancePool


def _operators(deployment: Deployment, setup: Setup) -> Keys:
    """Return the keys of the routes that show what is loaded, on the gateway's own port."""
    is_exposed = any_exposed(deployment.ports)
    if deployment.mode is Mode.DIRECTOR:
        return Keys.of_operators(setup.access, deployment.state, is_exposed)
    flags = Invocation(deployment.only_instance.flags)
    if own := flags.restrictions("http").get("model-repository"):
        return Keys(own[1])
    if not setup.access.restrict:
        return Keys(None)
    return Keys.of_operators(setup.access, setup.store, is_exposed)


@dataclass(frozen=True)
class _Gateway:
    setup: Setup
    service: Service
    router: Router
    administrators: Keys
    """Those who may use Triton's administration APIs, on the ports that we hold in its place."""

    async def serve(self, scene: Scene, more: Sequence[Rule], on_stop: Callable[[], None]) -> None:
        """Serve the deployment's ports until SIGTERM, and then let requests finish."""
        setup, service, router = self.setup, self.service, self.router
        deployment = router.group.deployment
        is_director = deployment.mode is Mode.DIRECTOR
        flags = Invocation([] if is_director else deployment.only_instance.flags)
        tokenizer = setup.gateway.tokenizer
        catalog = Catalog(
            router, deployment.repositories, tokenizer, setup.chosen_model, setup.hub_names
        )
        page = dashboard_rules(scene, catalog, OPERATORS if is_director else USERS)
        front = Front(service, router, [*api_rules(catalog, setup.gateway), *page, *more])

        def administration(protocol: str) -> Administration:
            gate = Gate(service.gate.users, self.administrators)
            return Administration(gate, flags.restrictions(protocol), deployment.has_fixed_models)

        ports, grpc_servers = [], []
        for endpoint in deployment.ports:
            if endpoint.protocol == "grpc":
                relay = GrpcRelay(service, router, administration("grpc"))
                grpc_servers.append(await relay.listen(endpoint, flags.shares_port("grpc")))
            elif endpoint.protocol == "http":
                (triton,) = router.tritons.values()
                door = HttpRelay(service, triton, administration("http"))
                ports.append(Port(door, endpoint, is_shared=flags.shares_port("http")))
            elif endpoint.protocol == "metrics":
                ports.append(Port(MetricsPort(service, front, USERS), endpoint))
            elif endpoint.protocol == OPEN_METRICS:
                ports.append(Port(MetricsPort(service, front, ANYONE), endpoint, has_tls=False))
            else:
                ports.append(Port(front, endpoint))

        async def stop() -> None:
            on_stop()
            for server in grpc_servers:
                await server.stop(flags.exit_seconds)

        await service.serve(front, ports, flags.exit_seconds, stop)


def _service(deployment: Deployment, setup: Setup, outlet: Outlet) -> Service:
    return Service(setup, outlet, _operators(deployment, setup), any_exposed(deployment.ports))


async def serve_triton(deployment: Deployment, setup: Setup, outlet: Outlet) -> None:
    """Be the gateway of one Triton that chooses its own models, as under `triton-serve`."""
    service = _service(deployment, setup, outlet)
    group = InstanceGroup(deployment, setup.hashes, setup.read_gpus)
    (instance,) = group
    administrators = Keys(None)
    if deployment.restricts_administration:
        administrators = service.watching(
            Keys.of_operators(setup.access, setup.store, is_needed=True)
        )

    async def index(_: Request) -> Response:
        return JSONResponse(await asyncio.to_thread(instance.client.index))

    gateway = _Gateway(setup, service, Router(group, setup.limits), administrators)
    rules = [Rule(OPERATORS, "POST", "/v2/repository/index", index)]
    await gateway.serve(Scene(group), rules, on_stop=lambda: None)


async def serve_pool(
    pool: "InstancePool",
    setup: Setup,
    outlet: Outlet,
    started_from: StartedFrom | None,
    scene: Scene | None = None,
    more_rules: "Callable[[ControlRoutes], Sequence[Rule]]" = lambda _: (),
) -> None:
    """Be the gateway of an instance pool. A director gives the last two arguments."""
    from triton_runtime.gateway.control import ControlRoutes  # `triton-serve` never needs these.
    from triton_runtime.server.pool.upkeep import keep_up

    deployment, earlier_names = pool.deployment, setup.hub_names
    setup = replace(setup, hub_names=lambda: {**earlier_names(), **pool.models.hub_names()})
    service, router = _service(deployment, setup, outlet), PoolRouter(pool, setup.limits)
    administrators = service.gate.operators
    if deployment.mode is Mode.RUN and setup.access.restrict and not administrators:
        administrators = KeyMadeOnFirstUse(admin_key.key_file(setup.access, setup.store))
    control = ControlRoutes(router, Gate(service.gate.users, administrators), started_from)
    gateway = _Gateway(setup, service, router, administrators)
    if deployment.mode is Mode.DIRECTOR:
        await pool.refresh()
    rules = [*control.rules(), *more_rules(control)]
    # A listener to the events would otherwise hold up the stop.
    serving = asyncio.create_task(gateway.serve(scene or PoolScene(pool), rules, pool.events.close))
    upkeep = asyncio.create_task(keep_up(pool))
    # Upkeep ends only by a fault. The process then ends too, and its parent starts another.
    done, _ = await asyncio.wait([serving, upkeep], return_when=asyncio.FIRST_COMPLETED)
    upkeep.cancel()
    with suppress(asyncio.CancelledError):
        await upkeep
    await done.pop()
