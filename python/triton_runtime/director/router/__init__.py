"""The process behind the URL. It keeps no state that a restart would lose."""

import asyncio
import logging
from dataclasses import dataclass, replace

import uvloop

from triton_runtime.base.outlet import service_log
from triton_runtime.director import host_checks
from triton_runtime.director.config import Config
from triton_runtime.director.last_good import DirectorFile
from triton_runtime.director.ledger import Holdings
from triton_runtime.director.router.changes import Changes
from triton_runtime.director.router.fleet import Fleet, Surroundings
from triton_runtime.director.router.followed import FollowedFile
from triton_runtime.director.router.routes import Routes
from triton_runtime.director.router.traffic import Traffic
from triton_runtime.gateway.keys import Keys
from triton_runtime.gateway.serving import Service, Setup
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
        if (keys or self.setup.listening.has_api_key) and not config.sockets:
            log.warning(
                "any user of this host can go around the keys, through the instances' ports. Add "
                'sockets = "state/sockets" to %s, and remove each port.',
                config.file,
            )
        return keys

    async def _serve(self, service: Service, ledger: Holdings) -> None:
        fleet = Fleet(FollowedFile(self.file, self.config), ledger, self.surroundings, self.setup)
        changes = Changes(fleet, replace(self.target, has_gpu=None))
        routes = Routes(service, self.setup, Traffic(fleet, changes))

        async def end_events() -> None:
            fleet.events.close()  # A listener would otherwise hold up the stop.

        await fleet.refresh()
        async with asyncio.TaskGroup() as group:
            duties = changes.catch_up(), changes.retire_idle(), *fleet.watches()
            tasks = list(map(group.create_task, duties))
            await service.serve([(routes, self.config.listen)], DRAIN_SECONDS, end_events)
            for task in tasks:
                task.cancel()

    def run(self) -> None:
        host_checks.hold_lock(self.config, "router")
        host_checks.require_ports(self.config, [], has_router=True)
        self.config.stock.mkdir(exist_ok=True)
        ledger = Holdings.read(self.config)
        with service_log() as outlet:
            uvloop.run(self._serve(Service(self.setup, outlet, self._operators()), ledger))
