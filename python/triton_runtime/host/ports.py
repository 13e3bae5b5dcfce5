"""TCP ports, and who listens on them."""

import errno
import os
import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.settings import Listening

Address = IPv4Address | IPv6Address

LISTEN, ACCEPTING = "0A", "00010000"
UNIX = "unix:"
CONNECTING_SECONDS = 3


def _plain(address: Address) -> Address:
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address


def addresses_of(host: str) -> list[Address]:
    """IPv4 first."""
    with suppress(ValueError):
        return [_plain(ip_address(host))]
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise Error(f"{host} is no known host. Set TRITON_HOST to an IP address.") from None
    return sorted({ip_address(entry[4][0]) for entry in found}, key=lambda a: (a.version, int(a)))


@dataclass(frozen=True)
class Listener:
    address: Address
    port: int
    uid: int
    inode: int

    @property
    def link(self) -> str:
        """What a descriptor for it links to in /proc."""
        return f"socket:[{self.inode}]"


def _covers(wide: Address, other: Address) -> bool:
    return wide == other or (wide.is_unspecified and wide.version >= other.version)


def _tcp_rows() -> Iterator[list[str]]:
    for table in filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))):
        yield from map(str.split, table.read_text().splitlines()[1:])


def _listeners() -> Iterator[Listener]:
    """Not through psutil, which names only one of the processes that share a socket."""
    for row in _tcp_rows():
        if row[3] == LISTEN:
            digits, port = row[1].split(":")
            words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
            address = ip_address(b"".join(struct.pack("=I", word) for word in words))
            yield Listener(_plain(address), int(port, 16), int(row[7]), int(row[9]))


@dataclass(frozen=True)
class Endpoint:
    protocol: str
    address: Address
    port: int

    @classmethod
    def at(cls, protocol: str, host: str, port: int) -> "Endpoint":
        if host.startswith(UNIX):
            return UnixEndpoint(protocol, ip_address("127.0.0.1"), port, host.removeprefix(UNIX))
        return cls(protocol, addresses_of(host)[0], port)

    @property
    def host(self) -> str:
        """Where a client on this machine reaches it."""
        if self.address.is_unspecified:
            return "127.0.0.1" if self.address.version == 4 else "::1"
        return str(self.address)

    @property
    def variable(self) -> str:
        return f"TRITON_{self.protocol.upper()}_PORT"

    def listeners(self) -> list[Listener]:
        own, sharing = self.address, (found for found in _listeners() if found.port == self.port)
        return [one for one in sharing if _covers(one.address, own) or _covers(own, one.address)]

    def connections(self) -> set[str]:
        """What the descriptors of its accepted connections link to."""
        rows = (row for row in _tcp_rows() if row[1].endswith(f":{self.port:04X}"))
        return {f"socket:[{row[9]}]" for row in rows if row[3] != LISTEN}

    def _connect(self) -> None:
        socket.create_connection((self.host, self.port), CONNECTING_SECONDS).close()

    def accepts(self) -> bool:
        try:
            self._connect()
        except OSError:
            return False
        return True

    def is_free(self) -> bool:
        """The kernel decides, since /proc does not say whether [::] takes IPv4 too."""
        family = socket.AF_INET if self.address.version == 4 else socket.AF_INET6
        try:
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(socket.getaddrinfo(str(self.address), self.port, family)[0][4])
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
            if error.errno == errno.EACCES:
                fix = f"Raise {self.variable} above 1023"
            else:
                fix = "Set TRITON_HOST to an address of this machine"
            place = f"{self.address} port {self.port}"
            raise Error(f"cannot listen on {place}: {error.strerror}. {fix}.") from None
        return True


@dataclass(frozen=True)
class UnixEndpoint(Endpoint):
    """Only this host can reach it, so its address is that of loopback."""

    path: str

    @property
    def host(self) -> str:
        return f"{UNIX}{self.path}"

    @property
    def file(self) -> Path:
        """Triton adds the port to the name of its gRPC socket."""
        return Path(f"{self.path}:{self.port}" if self.protocol == "grpc" else self.path)

    def clear(self) -> None:
        """A server that has ended leaves its socket, and the next refuses to replace it."""
        if self.file.is_socket() and self.is_free():
            self.file.unlink()

    def _rows(self) -> Iterator[list[str]]:
        table = Path("/proc/net/unix").read_text(errors="replace").splitlines()
        rows = (row.split(maxsplit=7) for row in table)
        return (row for row in rows if row[7:] == [str(self.file)])

    def listeners(self) -> list[Listener]:
        found = (row for row in self._rows() if row[3] == ACCEPTING)
        return [Listener(self.address, self.port, os.geteuid(), int(row[6])) for row in found]

    def connections(self) -> set[str]:
        return {f"socket:[{row[6]}]" for row in self._rows() if row[3] != ACCEPTING}

    def _connect(self) -> None:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(CONNECTING_SECONDS)
            probe.connect(str(self.file))

    def is_free(self) -> bool:
        return not self.listeners()


def endpoint_of(listening: Listening, protocol: str) -> Endpoint:
    return Endpoint.at(protocol, listening.host, getattr(listening, f"{protocol}_port"))


def endpoints_of(listening: Listening) -> list[Endpoint]:
    return [endpoint_of(listening, protocol) for protocol in listening.ports]


def any_exposed(endpoints: Iterable[Endpoint]) -> bool:
    """Return whether other hosts can reach any of these."""
    return not all(endpoint.address.is_loopback for endpoint in endpoints)
