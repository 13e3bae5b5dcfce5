"""What only the supervisor knows, for `status`, the gateway and the director to read.

It is in the supervisor's memory, so a full disk cannot stop it, and it cannot outlive its writer.
"""

import json
import os
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from psutil import Process

from triton_runtime.host import kernel
from triton_runtime.host.launch import Launch


@dataclass(frozen=True)
class Repair:
    """A model's latest."""

    cause: str
    problem: str
    counts: Mapping[str, int]
    """Of all its repairs, by cause."""
    ended_at: float | None = None
    """By the monotonic clock, which all processes share."""


@dataclass(frozen=True)
class Bulletin:
    restarts: int = 0
    repairs: Mapping[str, Repair] = field(default_factory=dict)
    returning: Sequence[str] = ()
    """While something is being loaded again: the models that are to be there afterwards."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """Why a model's last load failed. Triton forgets this if an earlier load still answers."""
    loads: Mapping[str, float] = field(default_factory=dict)
    """When Triton last began to read each model that it has, by the clock that files have."""

    @classmethod
    def of(cls, supervised: Process | None) -> "Bulletin":
        """An empty one if there is no supervisor that we can see."""
        launch = Launch.of(supervised) if supervised else None
        if not (launch and launch.bulletin and launch.launcher()):
            return cls()
        try:
            fields = json.loads(Path(f"/proc/{launch.pid}/fd/{launch.bulletin}").read_bytes())
            repairs = {name: Repair(**one) for name, one in fields.pop("repairs").items()}
            return cls(**fields, repairs=repairs)
        except (OSError, ValueError, TypeError):  # It has ended, or is of another release.
            return cls()

    def under_repair(self, model: str) -> Repair | None:
        repair = self.repairs.get(model)
        return repair if repair and repair.ended_at is None else None


class Board:
    """The supervisor's side. Any thread may post."""

    def __init__(self) -> None:
        self.descriptor, self.now = kernel.memory_file("bulletin"), Bulletin()
        self._posting = threading.RLock()

    def post(self, **changes: Any) -> None:
        with self._posting:
            if self.now != (news := replace(self.now, **changes)):
                self.now = news
                with os.fdopen(kernel.memory_file("bulletin"), "w") as draft:
                    json.dump(asdict(news), draft)
                    draft.flush()
                    os.dup2(draft.fileno(), self.descriptor, inheritable=False)

    def begin_repair(self, model: str, cause: str, problem: str) -> None:
        with self._posting:
            counts = dict(last.counts) if (last := self.now.repairs.get(model)) else {}
            counts[cause] = counts.get(cause, 0) + 1
            self.post(repairs={**self.now.repairs, model: Repair(cause, problem, counts)})

    def amend_repair(self, model: str, **changes: Any) -> None:
        with self._posting:
            if repair := self.now.under_repair(model):
                self.post(repairs={**self.now.repairs, model: replace(repair, **changes)})

    def end_repair(self, model: str) -> None:
        self.amend_repair(model, ended_at=time.monotonic())
