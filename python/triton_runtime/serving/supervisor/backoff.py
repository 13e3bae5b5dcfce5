"""How long to wait before repairing the same thing again."""

import time

LONGEST_SECONDS = 60
FORGET_SECONDS = 300


class Backoff:
    """No pause at first, then 1 s, doubling. A quiet stretch starts it afresh."""

    def __init__(self) -> None:
        self._pause, self._quiet_since = 0.0, time.monotonic()

    def next_pause(self) -> float:
        pause = self._pause if time.monotonic() - self._quiet_since < FORGET_SECONDS else 0
        self._pause = min(pause * 2 or 1, LONGEST_SECONDS)
        self._quiet_since = time.monotonic() + pause
        return pause
