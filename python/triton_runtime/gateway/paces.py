"""How often and how quickly each model has answered lately."""

import statistics
import time
from collections import defaultdict, deque
from functools import partial

from triton_runtime.base.text import Json

KEPT = 256
RATE_SECONDS, LATENCY_SECONDS = 5, 60


class Paces:
    def __init__(self) -> None:
        self._answers = defaultdict[str, deque[tuple[float, float]]](partial(deque, maxlen=KEPT))

    def note(self, model: str, seconds: float) -> None:
        self._answers[model].append((time.monotonic(), seconds))

    def of(self, model: str) -> Json:
        """Answers a second, and their median time. Nothing for a model that has been idle."""
        now, answers = time.monotonic(), self._answers.get(model, ())
        if not (taken := [seconds for at, seconds in answers if at > now - LATENCY_SECONDS]):
            return {}
        recent = [at for at, _ in answers if at > now - RATE_SECONDS]
        span = now - recent[0] if len(recent) == KEPT else RATE_SECONDS
        return {"rate": round(len(recent) / span, 1), "seconds": round(statistics.median(taken), 5)}
