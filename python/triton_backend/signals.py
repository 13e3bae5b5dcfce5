"""What a stub and the gateway tell each other about a request that is running.

Triton has no way to report progress, and cancelling a call can crash it. So both go through
/dev/shm, which the stub shares with the server. triton_runtime.host.stubs has the other side.
"""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

SHARED_MEMORY = Path("/dev/shm")
TICKET_PARAMETER = "x-triton-runtime-ticket"
"""The gateway names each request with this header, which Triton passes on as a parameter."""
TICKET = re.compile(r"triton_runtime_[0-9a-f-]{36}")


@cache
def _own_region() -> Path | None:
    """Return the stub's file of shared memory, which one of its arguments names."""
    arguments = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")
    names = (name for name in arguments if re.fullmatch(r"[^/]{0,200}[0-9a-f-]{36}", name))
    return next(filter(Path.is_file, map(SHARED_MEMORY.joinpath, names)), None)


def show_progress() -> None:
    """Touch the stub's region, so that neither the supervisor nor the gateway takes it for hung."""
    if region := _own_region():
        with suppress(OSError):
            os.utime(region)


def has_left(ticket: str | None) -> bool:
    """Return whether the gateway has made the ticket's file, as it does when the client leaves."""
    return bool(ticket and TICKET.fullmatch(ticket) and (SHARED_MEMORY / ticket).exists())
