"""Choose a port for a server whose user named none."""

import random

from triton_runtime.base.errors import Error
from triton_runtime.host.ports import Endpoint

# Linux assigns ports from 32768 up, to connections and to servers that ask for any. One of those
# could go to another program between our choosing it and our binding it.
UNASSIGNED_PORTS = range(20000, 30000)


def free_port() -> int:
    """Return a free loopback port for a server that will bind it after a slow start."""
    for port in random.sample(UNASSIGNED_PORTS, len(UNASSIGNED_PORTS)):
        if Endpoint.at("http", "127.0.0.1", port).is_free():
            return port
    span = f"{UNASSIGNED_PORTS[0]} to {UNASSIGNED_PORTS[-1]}"
    raise Error(f"every port from {span} is taken. Stop a program that has one.")
