"""Hanging up on Triton's idle HTTP clients. It would wait for each one before it stops."""

import re
import select
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from psutil import Process

from triton_runtime.host import kernel, processes
from triton_runtime.host.ports import Endpoint

WATCHED = re.compile(r"(?m)^tfd: +(\d+) events: +(\w+)")
# In Linux's tcp_info: the milliseconds since data was last sent, and last received.
TIMES = struct.Struct("=44xI4xI")
QUIET_SECONDS = 1


def _awaiting_requests(server: Process) -> Iterator[int]:
    """Triton reads from a connection only between requests, and writes only to answer."""
    home = Path(f"/proc/{server.pid}")
    for descriptor in processes.seen(lambda: list((home / "fd").iterdir()), ()):
        with suppress(OSError):
            if descriptor.readlink().name == "anon_inode:[eventpoll]":
                for number, mask in WATCHED.findall(
                    (home / "fdinfo" / descriptor.name).read_text()
                ):
                    if int(mask, 16) & (select.EPOLLIN | select.EPOLLOUT) == select.EPOLLIN:
                        yield int(number)


def _is_between_requests(connection: socket.socket) -> bool:
    """A client that is part of the way through sending one is being read from too."""
    if connection.family == socket.AF_UNIX:
        return True
    sent, received = TIMES.unpack(
        connection.getsockopt(socket.SOL_TCP, socket.TCP_INFO, TIMES.size)
    )
    return bool(sent <= received or received > QUIET_SECONDS * 1000)


class IdleClients:
    def __init__(self, server: Process, endpoint: Endpoint) -> None:
        self._server, self._endpoint = server, endpoint
        self._busy_at = time.monotonic()

    def _hang_up(self, descriptor: int) -> None:
        with socket.socket(fileno=kernel.borrow(self._server.pid, descriptor)) as connection:
            if _is_between_requests(connection):
                connection.shutdown(socket.SHUT_RD)

    def dismiss(self) -> bool:
        """Whether nothing is left but idle clients that we may not touch, as in some containers."""
        home, links = Path(f"/proc/{self._server.pid}/fd"), self._endpoint.connections()
        untouchable = set()
        for descriptor in _awaiting_requests(self._server) if links else ():
            if (link := str(processes.seen((home / str(descriptor)).readlink, ""))) in links:
                try:
                    self._hang_up(descriptor)
                except OSError:
                    untouchable.add(link)
        if not untouchable or untouchable != links & processes.open_links(self._server):
            self._busy_at = time.monotonic()
        return time.monotonic() - self._busy_at > 2 * QUIET_SECONDS
