"""The process behind the URL. It keeps no state that a restart would lose."""

import asyncio
import gc
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import uvloop

from triton_runtime.director import host_checks
from triton_runtime.director.config import Config
from triton_runtime.director.ledger import Holdings
from triton_runtime.director.router.changes import Changes
from triton_runtime.director.router.events import Events
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.openai import openai_application
from triton_runtime.director.router.routes import Routes
from triton_runtime.director.router.traffic import Traffic
from triton_runtime.gateway.catalog import HubNames
from triton_runtime.gateway.proxy import open_session
from triton_runtime.gateway.serving import http_server
from triton_runtime.host import admin_key
from triton_runtime.host.gpus import Gpu
from triton_runtime.repository.target import Target
from triton_runtime.serving.supervisor.systemd import notify
from triton_runtime.settings import Access, Gateway

log = logging.getLogger(__name__)

DRAIN_SECONDS = 30


@dataclass(frozen=True)
class Router:
    config: Config
    target: Target
    read_gpus: Callable[[], Sequence[Gpu]]
    gateway: Gateway
    access: Access
    api_key: str | None
    notify_socket: str | None
    hub_names: HubNames

    def _admin_key(self) -> str | None:
        access, is_private = self.access, self.config.listen.address.is_loopback
        if access.key or (is_private and not access.key_file):
            return access.key
        file = admin_key.key_file(access, self.config.state)
        log.info("the control routes need the header %s, from %s", admin_key.HEADER, file)
        return admin_key.read_or_create(file)

    async def _serve(self, ledger: Holdings, key: str | None) -> None:
        session = open_session()
        events = Events()
        fleet = Fleet(self.config, ledger, events, self.read_gpus)
        changes = Changes(fleet, replace(self.target, has_gpu=None))
        traffic = Traffic(fleet, changes)
        openai = openai_application(traffic, self.gateway, self.api_key, self.hub_names)
        routes = Routes(traffic, session, openai, (self.api_key, key))
        server = http_server(routes, self.config.listen, DRAIN_SECONDS)

        async def announce() -> None:
            while not server.started:
                await asyncio.sleep(0.05)
            notify(self.notify_socket, "READY=1")
            while not server.should_exit:
                await asyncio.sleep(0.2)
            events.close()  # A dashboard would otherwise hold up the stop.

        await fleet.refresh()
        gc.freeze()  # Or every full collection would walk all the modules, between requests.
        async with session, asyncio.TaskGroup() as group:
            duties = (announce(), changes.retire_idle(), *fleet.watches())
            tasks = [group.create_task(duty) for duty in duties]
            await server.serve()
            for task in tasks:
                task.cancel()

    def run(self) -> None:
        host_checks.hold_lock(self.config, "router")
        host_checks.require_ports(self.config, [], has_router=True)
        uvloop.run(self._serve(Holdings.read(self.config), self._admin_key()))
