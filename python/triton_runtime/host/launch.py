"""Finding servers, and the mark that `triton-serve` leaves in their environment.

Unlike a pid file, the mark cannot outlive its process, and only the owner and root can read it.
"""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from psutil import Process

from triton_runtime.base.errors import Error
from triton_runtime.host import processes
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.ports import Endpoint

VARIABLE = "_TRITON_LAUNCH"
DIRECTOR_VARIABLE = "_TRITON_DIRECTOR_INSTANCE"
"""Set for a server that belongs to a director, which alone may stop it."""

# The kernel limits a variable to 128 KiB.
MAX_MARK_BYTES = 100_000


def _namespace() -> int:
    return Path("/proc/self/ns/pid").stat().st_ino


def environment_of(process: Process) -> dict[str, str]:
    return processes.seen(process.environ, {})


@dataclass(frozen=True)
class Launch:
    namespace: int
    pid: int
    ticks: int | None
    """These three name the launcher, which became the server or else its supervisor."""
    at: float
    is_supervised: bool = False
    content: Mapping[str, str] = field(default_factory=dict)
    """The content hashes of the stored models at that time."""
    control: str | None = None
    """The secret that names the supervisor's control socket, and opens it."""

    @classmethod
    def now(cls, content: Mapping[str, str], control: str | None = None) -> "Launch":
        pid = os.getpid()
        fitting = content if len(json.dumps(content)) < MAX_MARK_BYTES else {}
        ticks = processes.start_ticks(pid)
        return cls(_namespace(), pid, ticks, time.time(), control is not None, fitting, control)

    @classmethod
    def marked_in(cls, environment: Mapping[str, str]) -> "Launch | None":
        """Fields from later releases are ignored."""
        try:
            found = json.loads(environment[VARIABLE])
            return cls(**{f.name: found[f.name] for f in fields(cls) if f.name in found})
        except (KeyError, ValueError, TypeError):
            return None

    @classmethod
    def of(cls, process: Process) -> "Launch | None":
        """None also for a launch in another container, whose pids mean nothing here."""
        launch = cls.marked_in(environment_of(process))
        return launch if launch and launch.namespace == _namespace() else None

    def mark(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {**environment, VARIABLE: json.dumps(asdict(self))}

    def launcher(self) -> Process | None:
        """None once it has ended."""
        found: Process | None = processes.seen(lambda: Process(self.pid), None)
        is_same = found and processes.start_ticks(self.pid) == self.ticks
        return found if found and is_same and processes.is_alive(found) else None


def supervisor_of(server: Process) -> Process | None:
    launch = Launch.of(server)
    is_parent = launch and launch.is_supervised and processes.seen(server.ppid, 0) == launch.pid
    return launch.launcher() if launch and is_parent else None


def is_launched(process: Process) -> bool:
    """Whether `triton-serve` or its supervisor started this very process as the server."""
    launch = Launch.of(process)
    return bool(launch and (launch.launcher() == process or supervisor_of(process)))


def abandoned() -> list[Process]:
    """This user's processes that were started under a supervisor which has since been killed."""
    return [
        process
        for process in processes.everyone()
        if (launch := Launch.of(process))
        and launch.is_supervised
        and launch.launcher() is None
        and processes.owner(process) == os.geteuid()
        and DIRECTOR_VARIABLE not in environment_of(process)
    ]


def _asks_for(process: Process, endpoint: Endpoint) -> bool:
    with suppress(Error):
        return endpoint in Invocation(processes.seen(process.cmdline, [])).endpoints
    return False


def _is_behind(server: Process, links: set[str]) -> bool:
    """Whether its gateway has one of these sockets."""
    beside = processes.children(parent) if (parent := supervisor_of(server)) else []
    return any(links & processes.open_links(process) for process in beside)


def find_server(endpoint: Endpoint) -> Process | None:
    """By its socket. One that is still starting, or is another user's, only by its arguments."""
    named = (p for p in processes.everyone() if processes.seen(p.name, "") == "tritonserver")
    # A zombie has no arguments, and so would seem to ask for the default ports.
    servers = list(filter(processes.is_alive, named))
    links = {listener.link for listener in endpoint.listeners()}
    owners = (process for process in servers if links & processes.open_links(process))
    likely = (process for process in servers if _asks_for(process, endpoint))
    fronted = (process for process in servers if _is_behind(process, links))
    return next(owners, None) or next(likely, None) or next(fronted, None)
