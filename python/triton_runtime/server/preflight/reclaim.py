"""Who has our ports, and taking them back from a Triton."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from psutil import Process

from triton_runtime.base.errors import Error
from triton_runtime.base.waiting import wait_until
from triton_runtime.host import launch, processes
from triton_runtime.host.installation import STUB
from triton_runtime.host.ports import Endpoint
from triton_runtime.settings import Preflight

log = logging.getLogger(__name__)

LOOKS = 5


class Outcome(IntEnum):
    """Exit codes. Scripts match on them."""

    FOREIGN = 2
    OTHER_USER = 3
    UNATTRIBUTABLE = 4
    STILL_TAKEN = 5
    MIXED = 6


class PortsTaken(Error):
    def __init__(self, outcome: Outcome, lines: Sequence[str]) -> None:
        super().__init__("\n".join(dict.fromkeys(lines)))
        self.exit_code = int(outcome)


@dataclass(frozen=True)
class Occupants:
    """The processes that may be stopped."""

    servers: Sequence[Process] = ()
    supervisors: Sequence[Process] = ()

    def __bool__(self) -> bool:
        return bool(self.servers)

    def __str__(self) -> str:
        supervisors = (f"the supervisor (pid {process.pid})" for process in self.supervisors)
        return ", ".join([*supervisors, *map(processes.label, self.servers)])

    @property
    def pids(self) -> list[int]:
        return sorted(process.pid for process in [*self.supervisors, *self.servers])

    def hold(self, file: Path) -> bool:
        everyone = [*self.supervisors, *self.servers]
        return any(str(file.resolve()) in processes.open_links(found) for found in everyone)


def _is_server(process: Process, settings: Preflight) -> bool:
    if settings.owner:
        texts = (" ".join(processes.seen(process.cmdline, [])), processes.seen(process.exe, ""))
        return any(map(settings.owner.search, texts))
    # A stub that has outlived its server may still have the server's sockets.
    return processes.program(process) in ("tritonserver", STUB) or launch.is_launched(process)


def _topmost(sharing: Sequence[Process]) -> list[Process]:
    """Return those that opened a socket. Children that inherit it stand or fall with them."""
    # A supervisor only keeps the gateway's sockets open for it, and goes with it.
    supervisors = set(map(launch.supervisor_of, sharing))
    sharing = [process for process in sharing if process not in supervisors]
    above = {process: processes.seen(process.parents, ()) for process in sharing}
    return [process for process in sharing if set(sharing).isdisjoint(above[process])]


def _owners(endpoints: Sequence[Endpoint]) -> Iterator[tuple[Endpoint, Process | str]]:
    """For each taken port its processes, or else all that we know of its owner."""
    listening = {found: found.listeners() for found in endpoints if not found.is_free()}
    links = {listener.link for listeners in listening.values() for listener in listeners}
    held = processes.holders(links) if links else {}
    for endpoint, listeners in listening.items():
        if not listeners:
            yield endpoint, "a connection or a socket that does not listen. Try again in a minute"
        for listener in listeners:
            sharing = [process for process, own in held.items() if listener.link in own]
            yield from ((endpoint, process) for process in _topmost(sharing))
            if not sharing:
                yield endpoint, f"a hidden process of user {listener.uid}. Run as that user or root"


def _lines(found: Mapping[Endpoint, str]) -> list[str]:
    return [
        f"port {endpoint.port} is held by {holder}, or change {endpoint.variable}."
        for endpoint, holder in found.items()
    ]


def find_occupants(endpoints: Sequence[Endpoint], settings: Preflight) -> Occupants:
    """Raises PortsTaken unless every one of them may be stopped."""
    for _ in range(LOOKS):
        owners = list(_owners(endpoints))
        # One that is ending has a socket and no descriptor, or no executable.
        if all(not isinstance(owner, str) and processes.program(owner) for _, owner in owners):
            break
        wait_until(lambda: all(endpoint.is_free() for endpoint in endpoints), 0.1)

    servers: dict[Process, None] = {}
    unknown, foreign, others = {}, {}, {}
    for endpoint, owner in owners:
        if isinstance(owner, str):
            unknown[endpoint] = owner
        elif instance := launch.environment_of(owner).get(launch.DIRECTOR_VARIABLE):
            foreign[endpoint] = f"the director's instance {instance!r}. Stop the director"
        elif not _is_server(owner, settings):
            foreign[endpoint] = f"{processes.label(owner)}, which is not Triton. Stop it"
        else:
            servers[owner] = None
            if (user := processes.owner(owner)) != os.geteuid() and not settings.other_users:
                fix = "Set TRITON_ALLOW_KILL_OTHER_UID=1"
                others[endpoint] = f"{processes.label(owner)} of user {user}. {fix}"

    if unknown:
        raise PortsTaken(Outcome.UNATTRIBUTABLE, _lines(unknown | foreign))
    if foreign and servers:
        spared = f"{Occupants(list(servers))} holds the rest, and was left running."
        raise PortsTaken(Outcome.MIXED, [*_lines(foreign), spared])
    if foreign or others:
        outcome = Outcome.FOREIGN if foreign else Outcome.OTHER_USER
        raise PortsTaken(outcome, _lines(foreign or others))
    return Occupants(list(servers), list(set(filter(None, map(launch.supervisor_of, servers)))))


def reclaim(occupants: Occupants, endpoints: Sequence[Endpoint], settings: Preflight) -> None:
    names = str(occupants)
    log.info("stopping %s", names)
    # A supervisor goes first, or it would start its server again.
    processes.stop(occupants.servers, settings.grace, first=occupants.supervisors)

    def taken() -> list[str]:
        return [str(endpoint.port) for endpoint in endpoints if not endpoint.is_free()]

    if not wait_until(lambda: not taken(), settings.port_timeout) and (left := taken()):
        line = (
            f"port {', '.join(left)} is still taken {settings.port_timeout:g} s after stopping "
            f"{names}. Stop whatever restarts it, or raise TRITON_PORT_FREE_TIMEOUT."
        )
        raise PortsTaken(Outcome.STILL_TAKEN, [line])
