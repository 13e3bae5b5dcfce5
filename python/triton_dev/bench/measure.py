"""Running a program for its cost, and summing up several rounds."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command

ROUNDS = 5
MIB = 2**20


@dataclass(frozen=True)
class Result:
    name: str
    median: float
    least: float
    most: float
    limit: float | None
    """None for a figure that is shown only for comparison."""
    floor: float | None = None
    """The limit, where more is better."""

    @classmethod
    def of(
        cls, name: str, limit: float | None, samples: Sequence[float], floor: float | None = None
    ) -> "Result":
        figures = (statistics.median(samples), min(samples), max(samples))
        median, least, most = (round(figure, 2) for figure in figures)
        return cls(name, median, least, most, limit, floor)

    @classmethod
    def repeating(cls, name: str, limit: float, measure: Callable[[], float]) -> "Result":
        return cls.of(name, limit, [measure() for _ in range(ROUNDS)])

    @property
    def is_missed(self) -> bool:
        is_over = self.limit is not None and self.median > self.limit
        return is_over or (self.floor is not None and self.median < self.floor)

    def __str__(self) -> str:
        limit = "" if self.limit is None else f", limit {self.limit}"
        limit += "" if self.floor is None else f", at least {self.floor}"
        verdict = ", MISSED" if self.is_missed else ""
        return f"{self.name}: {self.median} ({self.least} to {self.most}){limit}{verdict}"


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    read_mib: float
    said: str


def cost_of(command: Command) -> Cost:
    """It must succeed."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output, command.running(output) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        seconds = time.perf_counter() - start
        read = int(Path(f"/proc/{child.pid}/io").read_text().split()[1])
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(0)
        said = output.read().decode(errors="replace")
    if status:
        raise Error(f"{command} failed:\n{said}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, read / MIB, said)


def children_of(pid: int) -> list[int]:
    """Return the children of a process. It, or any of its threads, may end while this reads."""
    children: list[int] = []
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                children += map(int, (thread / "children").read_text().split())
    return children


def tree_of(pid: int) -> list[int]:
    """A process and all that it has started."""
    return [pid, *(one for child in children_of(pid) for one in tree_of(child))]


def cpu_seconds(*pids: int) -> float:
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / MIB


def proportional_mib(pid: int) -> float:
    """The PSS of a process and of all that it has started."""
    own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024
    return own + sum(map(proportional_mib, children_of(pid)))
