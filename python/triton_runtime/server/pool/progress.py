"""How a change is going, or how it went."""

import time
from typing import Protocol

from triton_runtime.base.text import Json

UNDER_WAY = ("loading", "updating", "unloading", "restarting")


class Report(Protocol):
    def __call__(self, instance: str, model: str, state: str, problem: str | None = None) -> None:
        """Tell of a model's new state on an instance."""


class Progress:
    def __init__(self, action: str) -> None:
        self.action, self.began_at = action, time.monotonic()
        self.ended_at: float | None = None
        self.problem: str | None = None
        self.models: dict[tuple[str, str], Json] = {}
        """By instance and model, as the events have them."""
        self._since: dict[tuple[str, str], float] = {}

    @property
    def is_news(self) -> bool:
        return self.ended_at is None or self.problem is not None

    def note(self, instance: str, model: str, state: str, problem: str | None) -> Json:
        """Record a model's state. One that has failed keeps its cause and time as it is cleared."""
        key, now = (instance, model), time.monotonic()
        seconds = round(now - self._since.setdefault(key, now), 2)
        entry = {"instance": instance, "model": model, "seconds": seconds, "problem": problem}
        before = self.models.get(key, {})
        self.models[key] = (before if before.get("problem") else entry) | {"state": state}
        return self.models[key]

    def of(self, instance: str, model: str) -> Json:
        """Return a model's entry with its time so far. It is empty until the change reaches it."""
        entry = self.models.get(key := (instance, model), {})
        if entry.get("state") in UNDER_WAY and not entry["problem"]:
            return entry | {"seconds": round(time.monotonic() - self._since[key], 2)}
        return entry
