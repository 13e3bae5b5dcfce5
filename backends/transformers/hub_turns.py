"""Sharing one model between threads, so that a long request holds up a short one for one slice."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from triton_backend.signals import has_left, show_progress

SLICE_SECONDS = 0.5


class Abandoned(Exception):
    """The request's client has left."""


class FairLock:
    """A lock that goes to whoever has waited longest. Python's own stays with a busy thread."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._issued = self._served = 0

    def acquire(self) -> None:
        with self._changed:
            number = self._issued
            self._issued += 1
            self._changed.wait_for(lambda: self._served == number)

    def release(self) -> None:
        with self._changed:
            self._served += 1
            self._changed.notify_all()


@dataclass
class _Turn:
    locks: tuple[FairLock, ...]
    ticket: str | None
    began_at: float = 0

    def begin(self) -> None:
        for lock in self.locks:
            lock.acquire()
        self.began_at = time.monotonic()

    def end(self) -> None:
        for lock in reversed(self.locks):
            lock.release()

    def require_client(self) -> None:
        if has_left(self.ticket):
            raise Abandoned("the client has left.")


_thread = threading.local()


class Turns:
    """Long requests first queue among themselves, so only one is ever ahead of a short one."""

    def __init__(self) -> None:
        self._model, self._long_requests = FairLock(), FairLock()

    @contextmanager
    def for_short_requests(self) -> Iterator[None]:
        self._model.acquire()
        try:
            yield
        finally:
            self._model.release()

    @contextmanager
    def for_long_request(self, ticket: str | None) -> Iterator[None]:
        """Hold the model for one slice. Raises Abandoned if the ticket's client has left."""
        _thread.turn = turn = _Turn((self._long_requests, self._model), ticket)
        turn.begin()
        try:
            turn.require_client()
            yield
        finally:
            _thread.turn = None
            turn.end()


def pause_if_due() -> None:
    """Let other requests run, if this thread has a long one whose slice is over.

    Call it inside the work on one long input, where another thread may safely use the model.
    """
    show_progress()
    turn: _Turn | None = getattr(_thread, "turn", None)
    if turn and time.monotonic() > turn.began_at + SLICE_SECONDS:
        turn.end()
        turn.begin()
        turn.require_client()
