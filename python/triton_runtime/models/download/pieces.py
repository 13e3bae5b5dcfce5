"""Reading many files as one ordered stream of pieces, with the next few already on their way.

The order lets each file be hashed and appended as it arrives, so that what is on disk is always a
prefix to resume from, and memory doesn't grow with the model.
"""

import math
import mmap
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from triton_runtime.base.process import in_background, settle
from triton_runtime.base.waiting import Transient, retrying
from triton_runtime.models.download.draft import LARGE_BYTES
from triton_runtime.models.sources.checksum import Checksum
from triton_runtime.models.sources.listing import SourceFile
from triton_runtime.settings import Network

PIECE_BYTES = 8 * 2**20
WINDOW_BYTES, WINDOW_PIECES = 8 * PIECE_BYTES, 16

Received = tuple[memoryview, Checksum | None]
"""A file's first comes with its checksum, which may take a request of its own."""


def read_exactly(file: SourceFile, start: int, end: int, network: Network) -> Iterator[bytes]:
    """One attempt, within the time limit."""
    deadline, left = time.monotonic() + (network.timeout or math.inf), end - start
    for block in file.read(start, end) if left else ():
        if (left := left - len(block)) < 0:
            raise Transient(f"{file.name} is longer than its listing says. Run this again.")
        yield block
        if left and time.monotonic() > deadline:
            raise Transient(
                f"{file.name} took over {network.timeout:g} s. "
                "Check the network, or raise TRITON_RESOLVE_NETWORK_TIMEOUT."
            )
    if left:
        raise Transient(f"{file.name} was cut short. Check the network.")


class Pieces:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._dropped: set[SourceFile] = set()
        self._is_closed = False
        self._spare: list[mmap.mmap] = []
        # They last, because starting a thread costs a fifth of what a small file does.
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._workers = [in_background(self._work) for _ in range(WINDOW_PIECES)]

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # It holds a piece's buffer.

    def drop(self, file: SourceFile) -> None:
        """Ask for no more of it."""
        self._dropped.add(file)

    def close(self) -> None:
        self._is_closed = True
        for _ in self._workers:
            self._jobs.put(None)

    def _buffer(self, size: int) -> memoryview:
        """A large one starts on a page, so that it can go straight to the disk.

        Its pages are used again once nothing holds it, since new ones cost as much as SHA-256.
        """
        if size <= LARGE_BYTES:
            return memoryview(bytearray(size))
        pages = self._spare.pop() if self._spare else mmap.mmap(-1, PIECE_BYTES, mmap.MAP_PRIVATE)
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        buffer = memoryview(pages)[:size]
        weakref.finalize(buffer, self._spare.append, pages)
        return buffer

    def _fill(self, buffer: memoryview, file: SourceFile, start: int, is_first: bool) -> Received:
        filled = 0

        def attempt() -> Received:
            nonlocal filled
            for block in read_exactly(file, start + filled, start + len(buffer), self._network):
                buffer[filled : filled + len(block)] = block
                filled += len(block)
            return buffer, file.checksum() if is_first and file.size else None

        attempts, pause = self._network.attempts, self._network.retry_sleep
        return retrying(attempt, attempts, pause, is_wanted=lambda: not self._is_closed)

    def of(
        self, starts: Iterable[tuple[SourceFile, int]]
    ) -> Iterator[tuple[SourceFile, Future[Received]]]:
        """Each file from its offset. It has at least one piece, which may be empty."""
        window: deque[tuple[SourceFile, Future[Received]]] = deque()
        sizes: deque[int] = deque()
        for file, offset in starts:
            for start in range(offset, file.size, PIECE_BYTES) or [offset]:
                end = min(start + PIECE_BYTES, file.size)
                while len(window) >= WINDOW_PIECES or sum(sizes) + end - start > WINDOW_BYTES:
                    sizes.popleft()
                    yield window.popleft()
                if file in self._dropped:
                    break
                fetch = partial(self._fill, self._buffer(end - start), file, start, start == offset)
                window.append((file, future := Future[Received]()))
                self._jobs.put(partial(settle, future, fetch))
                sizes.append(end - start)
        while window:
            yield window.popleft()
