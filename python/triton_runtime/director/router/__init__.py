"""The process behind the URL. It keeps no state that a restart would lose."""

import asyncio
import logging
from dataclasses import dataclass, replace

import uvloop

from triton_runtime.base.outlet import service_log
from triton_runtime.director import host_checks, socket_directory
from triton_runtime.director.config import Config
from triton_runtime.director.last_good import DirectorFile
from triton_runtime.director.ledger import Holdings
from triton_runtime.director.router.changes import Changes
from triton_runtime.director.router.fleet import Fleet, Surroundings
from triton_runtime.director.router.followed import FollowedFile
from triton_runtime.director.router.routes import Routes
from triton_runtime.director.router.traffic import Traffic
from triton_runtime.gateway.front import MetricsPort
from triton_runtime.gateway.keys import ANYONE, Keys
from triton_runtime.gateway.serving import Port, Service, Setup
from triton_runtime.host import admin_key
from triton_runtime.repository.target import Target

log = logging.getLogger(__name__)

DRAIN_SECONDS = 30


@dataclass(frozen=True)
class Router:
    file: DirectorFile
    config: Config
    target: Target
    surroundings: Surroundings
    setup: Setup

    def _operators(self) -> Keys:
        config, access = self.config, self.setup.access
        keys = Keys.of_operators(access, config.state, not config.listen.address.is_loopback)
        if keys.file:
            file = admin_key.key_file(access, config.state)
            log.info("the control routes need the header %s, from %s", admin_key.HEADER, file)
        on_ports = [name for name, instance in config.instances.items() if not instance.sockets]
        if on_ports and (keys or self.setup.listening.has_api_key):
            log.warning(
                "any user of this host can go around the keys, through the port that %s gives %s. "
                "Remove that port.",
                config.file,
                on_ports[0],
            )
        return keys

    async def _serve(self, service: Service, ledger: Holdings) -> None:
        fleet = Fleet(FollowedFile(self.file, self.config), ledger, self.surroundings, self.setup)
        changes = Changes(fleet, replace(self.target, has_gpu=None))
        routes = Routes(service, self.setup, Traffic(fleet, changes))
        ports = [Port(routes, self.config.listen)]
        if number := self.setup.listening.open_metrics_port:
            endpoint = replace(self.config.listen, port=number)
            ports.insert(0, Port(MetricsPort(service, routes, ANYONE), endpoint, has_tls=False))

        async def end_events() -> None:
            fleet.events.close()  # A listener would otherwise hold up the stop.

        await fleet.refresh()
        async with asyncio.TaskGroup() as group:
            duties = changes.catch_up(), changes.retire_idle(), *fleet.watches()
            tasks = list(map(group.create_task, duties))
            await service.serve(routes, ports, DRAIN_SECONDS, end_events)
            for task in tasks:
                task.cancel()

    def run(self) -> None:
        host_checks.hold_lock(self.config, "router")
        host_checks.require_ports(self.config, [], has_router=True)
        self.config.stock.mkdir(exist_ok=True)
        ledger = Holdings.read(self.config)
        for instance in self.config.instances.values():
            if instance.sockets:
                socket_directory.prepare(instance.sockets)
        is_exposed = not self.config.listen.address.is_loopback
        with service_log() as outlet:
            service = Service(self.setup, outlet, self._operators(), is_exposed)
            uvloop.run(self._serve(service, ledger))
