"""Looking at processes and stopping them. Any of them may end at any moment."""

import os
import signal
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import psutil
from psutil import Process

from triton_runtime.base.waiting import wait_until

Value = TypeVar("Value")
Other = TypeVar("Other")

KILL_SECONDS = 5


def seen(look: Callable[[], Value], otherwise: Other) -> Value | Other:
    """`otherwise` if the process has ended or is hidden from us."""
    try:
        return look()
    except (psutil.Error, OSError):
        return otherwise


def _existing(pids: Collection[int]) -> Iterator[Process]:
    for pid in pids:
        with suppress(psutil.Error):
            yield Process(pid)


def everyone() -> Iterator[Process]:
    """Not psutil's own list, which remembers what a process was before its exec."""
    return _existing(psutil.pids())


def program(process: Process) -> str:
    """The name of its executable, which it cannot choose as it can its arguments."""
    link = seen(lambda: str(Path(f"/proc/{process.pid}/exe").readlink()), "")
    return Path(link.removesuffix(" (deleted)")).name


def owner(process: Process) -> int | None:
    return seen(lambda: process.uids().effective, None)


def label(process: Process) -> str:
    return f"{ascii(program(process) or seen(process.name, ''))[1:-1]} (pid {process.pid})"


def is_alive(process: Process) -> bool:
    return seen(lambda: process.is_running() and process.status() != psutil.STATUS_ZOMBIE, False)


def has_program(pid: int) -> bool:
    """A process loses it early in its end, and asking takes a few microseconds."""
    return os.path.exists(f"/proc/{pid}/exe")  # noqa: PTH110


def is_stopped(process: Process) -> bool:
    """By a signal or a debugger."""
    return seen(process.status, "") in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


def start_ticks(pid: int) -> int | None:
    """With the pid, this names one process for good, whatever happens to the clock."""
    stat = seen(Path(f"/proc/{pid}/stat").read_bytes, b"")
    return int(stat.rpartition(b")")[2].split()[19]) if stat else None


def started_at(pid: int) -> float:
    """psutil's figure can be a second off."""
    since_boot = (start_ticks(pid) or 0) / os.sysconf("SC_CLK_TCK")
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot


def open_links(process: Process) -> set[str]:
    """What its descriptors lead to."""
    descriptors = seen(lambda: list(Path(f"/proc/{process.pid}/fd").iterdir()), ())
    return {str(seen(descriptor.readlink, Path())) for descriptor in descriptors}


def holders(links: Collection[str]) -> dict[Process, set[str]]:
    """The visible processes that have any of these open."""
    held = {process: open_links(process).intersection(links) for process in everyone()}
    return {process: found for process, found in held.items() if found}


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(partial(os.read, descriptor, 2**16), b""))
    finally:
        os.close(descriptor)


def children(parent: Process) -> list[Process]:
    """psutil reads every process on the host for this, which is too slow to do each second."""
    tasks = f"/proc/{parent.pid}/task"
    if not Path(f"{tasks}/{parent.pid}/children").exists():  # It is a kernel option.
        return seen(parent.children, [])
    threads = seen(partial(os.listdir, tasks), ())
    lists = (seen(partial(_read, f"{tasks}/{thread}/children"), b"") for thread in threads)
    return list(_existing([int(pid) for listed in lists for pid in listed.split()]))


def census() -> dict[int, tuple[int, int]]:
    """Each process's parent and resident bytes. It is one read each, however many threads."""
    found, page = {}, os.sysconf("SC_PAGE_SIZE")
    for pid in psutil.pids():
        if stat := seen(partial(_read, f"/proc/{pid}/stat"), b""):
            fields = stat.rpartition(b")")[2].split(maxsplit=22)
            found[pid] = int(fields[1]), int(fields[21]) * page
    return found


def tree(root: Process) -> list[Process]:
    """Children before their parents."""
    below = children(root) if is_alive(root) else []
    return [*(member for child in below for member in tree(child)), root]


def send(processes: Sequence[Process], number: int, seconds: float) -> None:
    for process in processes:
        with suppress(psutil.Error):  # psutil refuses a pid that has been reused.
            process.send_signal(number)
    wait_until(lambda: not any(map(is_alive, processes)), seconds)


def kill(processes: Sequence[Process]) -> None:
    send(processes, signal.SIGKILL, KILL_SECONDS)


def stop(roots: Sequence[Process], grace: float, first: Sequence[Process] = ()) -> list[Process]:
    """SIGTERM for `first` and then the trees of `roots`, and later SIGKILL. Returns them all."""

    def members(known: Sequence[Process]) -> list[Process]:
        below = (member for root in known if root not in first for member in tree(root))
        return [found for found in dict.fromkeys([*first, *below]) if found.pid != os.getpid()]

    asked = members(roots)
    send(asked, signal.SIGTERM, grace)
    kill(members(asked))
    return asked


def reap(but: Collection[int]) -> None:
    """Collect our children that have ended, except those that have a waiter."""
    for child in children(Process()):
        if child.pid not in but:
            with suppress(ChildProcessError):
                os.waitpid(child.pid, os.WNOHANG)
