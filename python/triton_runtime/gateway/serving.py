"""The gateway's HTTP server, which `run`, `triton-serve` and the director share."""

import asyncio
import gc
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import uvicorn
from starlette.formparsers import MultiPartParser

from triton_runtime.base.outlet import Outlet
from triton_runtime.gateway.catalog import HubNames
from triton_runtime.gateway.connections import Connection, Connections
from triton_runtime.gateway.door import Door
from triton_runtime.gateway.exchange import Recorder
from triton_runtime.gateway.keys import Gate, Keys
from triton_runtime.gateway.listeners import BACKLOG, Listeners
from triton_runtime.gateway.origins import SitePolicy
from triton_runtime.gateway.reread import Reread
from triton_runtime.gateway.triton import Limits
from triton_runtime.host import credentials, kernel
from triton_runtime.host.gpus import Gpu
from triton_runtime.host.ports import Endpoint
from triton_runtime.server.status.content import ContentHashes
from triton_runtime.server.supervisor.systemd import Systemd
from triton_runtime.settings import Access, Gateway, Listening, Starting

log = logging.getLogger(__name__)

# Triton never closes an idle connection, and its clients don't expect it.
KEEP_ALIVE_SECONDS = 3600
# For a client that takes none of its answer, or has vanished.
UNREAD_SECONDS = 120
# A connection may need a second descriptor, towards Triton.
DESCRIPTORS_EACH, OWN_DESCRIPTORS = 2, 128


@dataclass(frozen=True)
class Setup:
    listening: Listening
    gateway: Gateway
    access: Access
    starting: Starting
    hub_names: HubNames
    hashes: ContentHashes
    read_gpus: Callable[[], Sequence[Gpu]]
    store: Path
    """The model store, which has the admin key unless a setting says otherwise."""
    chosen_model: str | None
    """TRITON_MODEL."""
    listeners: Listeners
    quiet_id: str | None = None
    """The request id of our own parent, whose requests are left out of the log."""

    @property
    def limits(self) -> Limits:
        return Limits(self.gateway, self.starting.hang_seconds)


class Port(NamedTuple):
    door: Door
    endpoint: Endpoint
    has_tls: bool = True
    """If there is a certificate."""
    is_shared: bool = False
    """Whether other servers may listen on it too."""


def _config(door: Door, drain_seconds: int) -> uvicorn.Config:
    return uvicorn.Config(
        door,
        log_config=None,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        interface="asgi3",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
    )


def _fitted(settings: Gateway) -> Gateway:
    """With no more connections than there are descriptors for."""
    wanted = DESCRIPTORS_EACH * settings.max_connections + OWN_DESCRIPTORS
    limit = kernel.raise_descriptor_limit(max(wanted, kernel.MOST_DESCRIPTORS))
    if limit >= wanted:
        return settings
    most = max((limit - OWN_DESCRIPTORS) // DESCRIPTORS_EACH, 1)
    log.warning("%s descriptors allow only %s connections. Raise ulimit -Hn.", limit, most)
    return replace(settings, max_connections=most)


class Service:
    def __init__(self, setup: Setup, outlet: Outlet, operators: Keys, is_exposed: bool) -> None:
        listening, settings = setup.listening, _fitted(setup.gateway)
        credentials.require_usable(listening)
        self.listeners = setup.listeners
        self._files: list[Reread[Any]] = []
        users = Keys(listening.openai_key, listening.openai_key_file)
        self.gate = Gate(self.watching(users), self.watching(operators))
        self.connections = Connections(settings, Recorder(settings, outlet, setup.quiet_id))
        self.sites = SitePolicy(settings, self.gate, listening.host, is_exposed)
        self._systemd = Systemd(setup.starting)
        self.tls: Reread[credentials.Identity] | None = None
        if listening.certificate and listening.certificate_key:
            pair = listening.certificate, listening.certificate_key
            self.tls = Reread(credentials.Identity.read, *pair)
            self._files.append(self.tls)
        # An upload is in memory already, and a full disk must not fail it.
        MultiPartParser.spool_max_size = settings.max_upload_bytes

    def watching(self, keys: Keys) -> Keys:
        self._files += [keys.file] if keys.file else []
        return keys

    def tick(self) -> None:
        self._systemd.feed_watchdog()
        self.connections.sweep()
        for file in self._files:
            file.refresh()

    def _tls_options(self) -> dict[str, Any]:
        if (tls := self.tls) is None:
            return {}

        def take_newest(connection: Any, _name: str | None, _first: ssl.SSLContext) -> None:
            connection.context = tls.value.context

        first = tls.value.context
        first.sni_callback = take_newest
        return {"ssl": first, "ssl_handshake_timeout": self.connections.settings.read_seconds}

    async def _listen(self, server: uvicorn.Server, port: Port) -> None:
        endpoint, options = port.endpoint, self._tls_options() if port.has_tls else {}
        shared = {"config": _config(port.door, 0), "server_state": server.server_state}
        accept = partial(Connection, self.connections, app_state={}, **shared)
        listener = self.listeners.listen(endpoint, port.is_shared)
        listener.setsockopt(socket.SOL_TCP, socket.TCP_USER_TIMEOUT, UNREAD_SECONDS * 1000)
        loop = asyncio.get_running_loop()
        server.servers.append(
            await loop.create_server(accept, sock=listener, backlog=BACKLOG, **options)
        )

    async def serve(
        self,
        front: Door,
        ports: Sequence[Port],
        drain_seconds: int,
        on_stop: Callable[[], Awaitable[None]],
    ) -> None:
        """Serve these ports until SIGTERM, and then let requests finish."""
        service = self

        class Server(uvicorn.Server):
            async def startup(self, sockets: object = None) -> None:
                self.servers = []
                for port in ports:
                    await service._listen(self, port)
                self.started = True
                service.listeners.hand_over(service._systemd)
                service._systemd.notify("READY=1")

            async def on_tick(self, counter: int) -> bool:
                if counter % 2 == 0:
                    service.tick()
                return await super().on_tick(counter)

            async def shutdown(self, sockets: object = None) -> None:
                service._systemd.notify("STOPPING=1")
                await asyncio.gather(super().shutdown(), on_stop())

        gc.freeze()  # Or every full collection would walk all the modules, between requests.
        await Server(_config(front, drain_seconds)).serve()
