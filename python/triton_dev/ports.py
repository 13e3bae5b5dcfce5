"""Ports for the servers that the tests and the benchmarks start."""

from pathlib import Path

from triton_dev import CACHE
from triton_runtime.base.errors import Error
from triton_runtime.base.files import locked, write_atomically
from triton_runtime.host.ports import Endpoint

# Below the ports that the kernel assigns, and below those that a demo picks.
PORTS = range(10000, 20000)


def reserve_ports(count: int, directory: Path = CACHE) -> list[int]:
    """Return consecutive free loopback ports that no other caller is given meanwhile.

    A server may take seconds to bind its ports, and gives them up when it restarts, so being free
    now is not enough. Every process advances one counter in `directory`, and a port therefore
    comes up again only after all the others have.
    """
    counter = directory / "next-port"
    with locked(directory / "next-port.lock"):
        first = int(counter.read_text()) if counter.exists() else PORTS.start
        for _ in PORTS:
            if first + count > PORTS.stop:
                first = PORTS.start
            ports = list(range(first, first + count))
            if all(Endpoint.at("http", "127.0.0.1", port).is_free() for port in ports):
                write_atomically(counter, str(first + count).encode())
                return ports
            first += 1
    raise Error(f"no {count} ports in a row are free from {PORTS[0]} to {PORTS[-1]}.")
