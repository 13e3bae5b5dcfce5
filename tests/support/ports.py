"""Ports for servers that the tests start."""

import os

from triton_runtime.host.ports import free_ports


def own_ports(count):
    """Free ports that no other worker is given, since its preflight would stop our server."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % workers
    ports = set()
    while len(ports) < count:
        # Halved, because the kernel prefers odd ones.
        ports.update(port for port in free_ports(1) if port // 2 % workers == worker)
    return list(ports)
