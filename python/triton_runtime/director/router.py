"""The director's gateway: an instance pool, with profiles and placement added."""

import logging
from collections.abc import Callable

import uvloop

from triton_runtime.base.outlet import service_log
from triton_runtime.director import host_checks
from triton_runtime.director.placement import DirectorPlacer
from triton_runtime.director.restarts import Restarts
from triton_runtime.director.routes import DirectorRoutes
from triton_runtime.director.scene import DirectorScene
from triton_runtime.gateway.control import ControlRoutes
from triton_runtime.gateway.front import Rule
from triton_runtime.gateway.main import serve_pool
from triton_runtime.gateway.serving import Setup
from triton_runtime.host import admin_key, socket_directory
from triton_runtime.host.releases import StartedFrom
from triton_runtime.server.pool.instance_pool import InstancePool

log = logging.getLogger(__name__)


def _tell_of_keys(pool: InstancePool, setup: Setup) -> None:
    deployment, access = pool.deployment, setup.access
    has_key_file = not access.key and (access.key_file or not deployment.listen.address.is_loopback)
    if has_key_file:
        file = admin_key.key_file(access, deployment.state)
        log.info("the control routes need the header %s, from %s", admin_key.HEADER, file)
    on_ports = [name for name, instance in deployment.instances.items() if not instance.sockets]
    if on_ports and (has_key_file or access.key or setup.listening.has_api_key):
        log.warning(
            "any user of this host can go around the keys, through the port that the file gives "
            "%s. Remove that port.",
            on_ports[0],
        )


def run(
    pool: InstancePool, setup: Setup, started_from: StartedFrom | None, upgrade: Callable[[], None]
) -> None:
    """Serve until SIGTERM. `upgrade` makes the pool take the models of the installed release."""
    deployment = pool.deployment
    host_checks.hold_lock(deployment, "router")
    if not setup.listeners.has_inherited(deployment.listen):
        host_checks.require_ports(deployment, [], has_router=True)
    deployment.served_repository.mkdir(exist_ok=True)
    for instance in deployment.instances.values():
        if instance.sockets:
            socket_directory.prepare(instance.sockets)
    restarts = Restarts(pool, started_from, upgrade)
    pool.placer, pool.models.is_on_hold = DirectorPlacer(pool), restarts.is_on_hold

    def rules(control: ControlRoutes) -> list[Rule]:
        return DirectorRoutes(pool, control, restarts).rules()

    _tell_of_keys(pool, setup)
    with service_log() as outlet:
        uvloop.run(serve_pool(pool, setup, outlet, started_from, DirectorScene(pool), rules))
