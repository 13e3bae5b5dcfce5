"""Listening sockets that outlast this process, so that its restart refuses no connection.

Whoever started us, which is systemd or our own parent, keeps a copy of each. Our successor inherits
those, with the connections that have been waiting in them.
"""

import asyncio
import os
import socket
from contextlib import closing, suppress
from ipaddress import ip_address

from triton_runtime.base.errors import Error
from triton_runtime.host.ports import Endpoint
from triton_runtime.server.supervisor.systemd import Systemd

BACKLOG = 2048
CHUNK_BYTES = 2**16


def _open_listeners() -> list[tuple[int, socket.socket]]:
    """Return each listening TCP socket that this process has: its descriptor, and a copy."""
    found = []
    for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
        with suppress(OSError):
            if os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):  # noqa: PTH115
                copy = socket.socket(fileno=os.dup(int(name)))
                is_tcp = copy.family in (socket.AF_INET, socket.AF_INET6)
                if is_tcp and copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    found.append((int(name), copy))
                else:
                    copy.close()
    return found


class Listeners:
    """Make it before anything else opens a listening socket."""

    def __init__(self) -> None:
        self._inherited: dict[int, socket.socket] = {}
        for descriptor, copy in _open_listeners():
            os.close(descriptor)
            self._inherited[copy.getsockname()[1]] = copy
        self._kept: list[socket.socket] = []

    def has_inherited(self, endpoint: Endpoint) -> bool:
        return endpoint.port in self._inherited

    def listen(self, endpoint: Endpoint, is_shared: bool) -> socket.socket:
        """Return the inherited socket of this endpoint, or else a new one."""
        listener = self._inherited.pop(endpoint.port, None)
        if listener and ip_address(listener.getsockname()[0]) != endpoint.address:
            _retire(listener)
            listener = None
        if listener is None:
            family = socket.AF_INET if endpoint.address.version == 4 else socket.AF_INET6
            address = str(endpoint.address), endpoint.port
            try:
                listener = socket.create_server(
                    address, family=family, backlog=BACKLOG, reuse_port=is_shared
                )
            except OSError as error:
                cause = os.strerror(error.errno or 0)
                raise Error(f"cannot listen on port {endpoint.port}: {cause}.") from None
        if not is_shared:  # The other servers on a shared port take its clients meanwhile.
            self._kept.append(listener.dup())
        return listener

    def take_waiting(self, endpoint: Endpoint) -> list[socket.socket]:
        """Free an inherited port, since gRPC opens its own socket. Return the waiting clients."""
        waiting = []
        if listener := self._inherited.pop(endpoint.port, None):
            listener.setblocking(False)
            with suppress(OSError):
                while True:
                    waiting.append(listener.accept()[0])
            _retire(listener)
        return waiting

    def keep_grpc(self, endpoint: Endpoint) -> None:
        """Keep the socket that gRPC has opened on this port too."""
        for _, copy in _open_listeners():
            if copy.getsockname()[1] == endpoint.port:
                self._kept.append(copy)
            else:
                copy.close()

    def hand_over(self, systemd: Systemd) -> None:
        """Leave the sockets with whoever started us, and stop those that are no longer wanted."""
        systemd.keep_open([listener.fileno() for listener in self._kept])
        while self._kept:
            self._kept.pop().close()
        while self._inherited:
            _retire(self._inherited.popitem()[1])


def _retire(listener: socket.socket) -> None:
    """Stop a socket from listening, in every process that has it."""
    with listener, suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()


async def forward(client: socket.socket, endpoint: Endpoint) -> None:
    """Join a client that was accepted already to the server that now has its port."""
    client_reader, client_writer = await asyncio.open_connection(sock=client)
    with closing(client_writer):
        reader, writer = await asyncio.open_connection(endpoint.host, endpoint.port)
        await asyncio.gather(_copy(client_reader, writer), _copy(reader, client_writer))
