"""Ports for servers that are slow to take them, or that give them up to restart."""

import random

from triton_runtime.host.ports import Endpoint


def free_block(count: int) -> range:
    """They are below the range from which the kernel gives ports to others meanwhile."""
    while True:
        ports = range(first := random.SystemRandom().randrange(10000, 30000), first + count)
        if all(Endpoint.at("http", "127.0.0.1", port).is_free() for port in ports):
            return ports
