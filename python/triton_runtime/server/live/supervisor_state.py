"""What only the supervisor knows, for `status` and the gateway to ask."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from psutil import Process

from triton_runtime.host.launch import Launch
from triton_runtime.server.live import control_socket


@dataclass(frozen=True)
class Repair:
    """The latest repair of a model."""

    cause: str
    problem: str
    counts: Mapping[str, int]
    """Of all its repairs, by cause."""
    ended_at: float | None = None
    """By the monotonic clock, which all processes share."""


@dataclass(frozen=True)
class SupervisorState:
    restarts: int = 0
    repairs: Mapping[str, Repair] = field(default_factory=dict)
    returning: Sequence[str] = ()
    """While something is being loaded again: the models that are to be there afterwards."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """Why a model's last load failed. Triton forgets this if an earlier load still answers."""
    loads: Mapping[str, float] = field(default_factory=dict)
    """When Triton last began to read each model that it has, by the clock that files have."""
    wanted: Sequence[str] | None = None
    """The models that the instance pool holds on this Triton. None if there is no pool."""
    has_fixed_models: bool = False
    """Whether the control mode is `none` to clients."""

    @classmethod
    def of(cls, supervised: Process | None) -> "SupervisorState":
        """Ask the supervisor of this process. The state is empty if none answers."""
        launch = Launch.of(supervised) if supervised else None
        if not (launch and launch.control and launch.launcher()):
            return cls()
        try:
            answer = control_socket.ask(launch.control)
            repairs = {name: Repair(**one) for name, one in answer["repairs"].items()}
        except (OSError, ValueError, TypeError, KeyError):
            return cls()
        # The supervisor may be of a later release, with more fields.
        known = {one.name: answer[one.name] for one in fields(cls) if one.name in answer}
        return replace(cls(**known), repairs=repairs)

    def under_repair(self, model: str) -> Repair | None:
        repair = self.repairs.get(model)
        return repair if repair and repair.ended_at is None else None


class StateKeeper:
    """Holds the supervisor's own state. Any thread may update it."""

    def __init__(self) -> None:
        self.now = SupervisorState()
        self._posting = threading.RLock()

    def post(self, **changes: Any) -> None:
        with self._posting:
            self.now = replace(self.now, **changes)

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
