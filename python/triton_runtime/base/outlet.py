"""A service's log. No reader can hold the service up, and no line can flood the rest."""

import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import itemgetter

from triton_runtime.base.logs import Formatter, Style
from triton_runtime.base.process import STDERR, STDOUT

MAX_WAITING_LINES = 20_000
MAX_LIKENESSES = 1000
# This many equal lines are shown in a window, and the rest are counted.
SHOWN_ALIKE, WINDOW_SECONDS = 10, 30
# Lines gather for this long, so that a busy log costs few writes.
GATHERING_SECONDS = 0.02
CLOSING_SECONDS = 2


class Outlet(logging.Handler):
    """Any thread may write to it."""

    def __init__(self, formatter: Formatter) -> None:
        super().__init__()
        self._own, self.style = formatter, formatter.style
        self.is_journal = {one: self.style.is_journal(one) for one in (STDOUT, STDERR)}
        self._waiting: deque[tuple[int, str]] = deque()
        self._alike = Counter[tuple[int, str]]()
        self._dropped, self._is_closing = 0, False
        self._has_news, self._counting = threading.Event(), threading.Lock()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def put(
        self, level: int, text: str, fields: Mapping[str, object], descriptor: int = STDERR
    ) -> None:
        if len(self._waiting) >= MAX_WAITING_LINES:
            self._dropped += 1
            return
        line = self.style.line(level, text, fields, self.is_journal[descriptor])
        self._waiting.append((descriptor, line))
        if not self._has_news.is_set():
            self._has_news.set()

    def is_repeated(self, level: int, likeness: str) -> bool:
        """Whether to leave out a line that says this. It is then counted."""
        with self._counting:
            if (level, likeness) in self._alike or len(self._alike) < MAX_LIKENESSES:
                self._alike[level, likeness] += 1
            return self._alike[level, likeness] > SHOWN_ALIKE

    def emit(self, record: logging.LogRecord) -> None:
        if not self.is_repeated(record.levelno, text := self._own.text(record)):
            self.put(record.levelno, text, {})

    def _sum_up(self) -> None:
        with self._counting:
            alike, self._alike = self._alike, Counter()
        for (level, likeness), count in alike.items():
            if (more := count - SHOWN_ALIKE) > 0:
                self.put(level, f"{likeness} [repeated {more} more times]", {"repeated": more})

    def _drain(self) -> None:
        lines = [self._waiting.popleft() for _ in range(len(self._waiting))]
        for descriptor, run in groupby(lines, itemgetter(0)):
            rest = "".join(f"{line}\n" for _, line in run).encode(errors="backslashreplace")
            with suppress(OSError):  # The service must outlive its log's reader, and its disk.
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
        if dropped := self._dropped:
            self._dropped = 0
            self.put(logging.WARNING, f"{dropped} lines were not read in time, and are lost.", {})

    def _write(self) -> None:
        window_end = time.monotonic() + WINDOW_SECONDS
        while not self._is_closing:
            self._has_news.wait(window_end - time.monotonic())
            self._has_news.clear()
            if time.monotonic() >= window_end:
                window_end = time.monotonic() + WINDOW_SECONDS
                self._sum_up()
            self._drain()
            time.sleep(GATHERING_SECONDS)
        self._sum_up()
        self._drain()

    def finish(self) -> None:
        self._is_closing = True
        self._has_news.set()
        self._writer.join(CLOSING_SECONDS)


@contextmanager
def service_log() -> Iterator[Outlet]:
    """For the length of the block, it takes the place of the command's own handler."""
    package = logging.getLogger("triton_runtime")
    handlers = package.handlers
    own = handlers[0] if handlers else logging.Handler()
    outlet = Outlet(own.formatter if isinstance(own.formatter, Formatter) else Formatter(Style()))
    outlet.level, outlet.filters = own.level, own.filters
    package.handlers = [outlet, *handlers[1:]]
    of_libraries, logging.lastResort = logging.lastResort, outlet
    try:
        yield outlet
    finally:
        package.handlers, logging.lastResort = handlers, of_libraries
        outlet.finish()
