"""Doing two jobs at once."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

Job = TypeVar("Job")


def two_at_once(work: Callable[[Job], None], jobs: Iterable[Job]) -> None:
    """Here and in one more thread, each of which takes the next job when it is free."""
    waiting = deque(jobs)

    def drain() -> None:
        with suppress(IndexError):
            while True:
                work(waiting.popleft())

    other = threading.Thread(target=drain)
    other.start()
    drain()
    other.join()
