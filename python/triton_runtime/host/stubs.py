"""The processes in which Triton runs Python, and their shared memory."""

import fcntl
import logging
import os
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from psutil import Process

from triton_runtime.host import launch, processes
from triton_runtime.host.installation import STUB
from triton_runtime.host.invocation import Invocation

log = logging.getLogger(__name__)

SHARED_MEMORY = Path("/dev/shm")
REGION_PREFIX = "triton_runtime_"
REGION_OPTION = "shm-region-prefix-name"
TICKET_HEADER = "x-triton-runtime-ticket"
"""With it the gateway names a request to a Hub model."""
UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
ARGUMENTS = 9
# Triton collects a stub that it has stopped itself well within this.
ZOMBIE_SECONDS = 3


@dataclass(frozen=True)
class Stub:
    process: Process
    file: str
    instance: str
    is_frozen: bool
    region: Path
    """The file in /dev/shm through which tensors reach the stub."""
    first_region_bytes: int

    @property
    def progressed_at(self) -> float:
        """When it last showed progress, which a Hub model does by touching its region."""
        return processes.seen(lambda: self.region.stat().st_mtime, 0.0)

    @property
    def directory(self) -> Path | None:
        """Its model's, past any link, as it was when the stub started."""
        found = launch.environment_of(self.process).get("_TRITON_STUB_MODEL_DIRECTORY")
        return Path(found) if found else None

    @property
    def model(self) -> str:
        """Triton names an instance after its model, unless the config gives another name."""
        named = re.fullmatch(r"(.+)_\d+_\d+", self.instance)
        by_path = re.search(r"([^/]+)/\d+/[^/]*$", self.file)
        return found[1] if (found := by_path or named) else self.instance


def as_stub(process: Process) -> Stub | None:
    """None also for a dead one, which stays as a zombie and has no arguments."""
    arguments: list[str] = processes.seen(process.cmdline, [])
    if arguments[1:2] == ["--library-path"]:  # The launcher ran it through a loader.
        arguments = arguments[3:]
    if len(arguments) < ARGUMENTS or Path(arguments[0]).name != STUB:
        return None
    region = SHARED_MEMORY / Path(arguments[2]).name
    size = int(arguments[3]) if arguments[3].isdecimal() else 0
    return Stub(process, arguments[1], arguments[8], processes.is_stopped(process), region, size)


def stubs_of(server: Process) -> list[Stub]:
    """The living ones."""
    return list(filter(None, map(as_stub, processes.children(server))))


def ticket_flags(flags: Invocation) -> list[str]:
    """Return the flags that pass the gateway's tickets to models, beside what `flags` pass."""
    added = []
    for flag in ("--http-header-forward-pattern", "--grpc-header-forward-pattern"):
        patterns = filter(None, (f"^{TICKET_HEADER}$", flags.last(flag)))
        added.append(f"{flag}={'|'.join(patterns)}")
    return added


def death_watch(server: Process) -> Callable[[], bool]:
    """A function to call often, which says if a stub has died. Its load would then never end."""
    dead_since: dict[int, float] = {}

    def has_dead_stub() -> bool:
        nonlocal dead_since
        now = time.monotonic()
        dead = (child.pid for child in processes.children(server) if not processes.is_alive(child))
        dead_since = {pid: dead_since.get(pid, now) for pid in dead}
        return any(now - since > ZOMBIE_SECONDS for since in dead_since.values())

    return has_dead_stub


def serving(stubs: list[Stub], model: str, version: str) -> list[Stub]:
    """Triton copies a model from a bucket or a request, and then only the instance has its name."""
    by_path = [stub for stub in stubs if f"/{model}/{version}/" in stub.file]
    instance = re.compile(rf"{re.escape(model)}_\d+_\d+")
    by_name = [s for s in stubs if f"/{version}/" in s.file and instance.fullmatch(s.instance)]
    return by_path or by_name


def held_directory(server: Process, model: str, version: str) -> Path | None:
    """The model's directory as it was loaded, if its backend keeps that open as our vLLM one does.

    The repository may lead to other content by now. While Triton reloads, the newer stub wins.
    """
    own = serving(stubs_of(server), model, version)
    for stub in sorted(own, key=lambda stub: -(processes.start_ticks(stub.process.pid) or 0)):
        for link in processes.open_links(stub.process):
            if Path(link).is_absolute() and processes.seen(Path(link, version).is_dir, False):
                return Path(link)
    return None


def _is_unused(region: Path) -> bool:
    """The kernel grants this lease only if nobody has the file open, in any container."""
    descriptor = os.open(region, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # The default, SIGIO, would kill us.
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except OSError:
        return False
    finally:
        os.close(descriptor)
    return True


def remove_regions(prefix: str = REGION_PREFIX) -> None:
    """Remove this user's regions that no process uses."""
    for region in processes.seen(lambda: list(SHARED_MEMORY.iterdir()), ()):
        with suppress(OSError):
            is_region = re.fullmatch(re.escape(prefix) + UUID, region.name)
            if is_region and region.lstat().st_uid == os.geteuid() and _is_unused(region):
                region.unlink()
                log.debug("removed %s", region)


def sweep(grace: float) -> None:
    """Clear up after supervisors that were killed."""
    if left := launch.abandoned():
        names = ", ".join(map(processes.label, left))
        log.info("stopping what a killed supervisor left: %s", names)
        processes.stop(left, grace)
    remove_regions()
