"""Keeping each model's share of /dev/shm for it, and taking back what a large request left."""

import logging
import re
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from psutil import Process

from triton_runtime.host import kernel, stubs
from triton_runtime.host.regions import STEP_BYTES, locked_region
from triton_runtime.host.stubs import SHARED_MEMORY, UUID, Stub

log = logging.getLogger(__name__)

# With this much free, no one request can take it all, so nothing needs to be reserved.
AMPLE_BYTES = 2**32
MAX_SHARE_BYTES = 2**24
# Each time that a region grows again, Triton keeps one more mapping of it for good. So a model
# that keeps needing the memory keeps it for longer, and we stop well short of the kernel's limit.
FIRST_IDLE_SECONDS, LONGEST_IDLE_SECONDS, FORGET_SECONDS = 2, 600, 3600
MAX_MAPPINGS = 30_000


@dataclass
class _History:
    stub: Stub
    idle_seconds: float = FIRST_IDLE_SECONDS
    """How long its memory must go unused before it is taken back."""
    unused_since: float | None = None
    shrunk_at: float = 0


def _share() -> tuple[int, bool]:
    """Return the bytes that each stub may count on, and whether they need to be reserved."""
    usage = shutil.disk_usage(SHARED_MEMORY)
    if usage.free >= AMPLE_BYTES:
        return MAX_SHARE_BYTES, False
    # Other servers' stubs count too. The other half is for whoever asks first.
    count = sum(bool(re.search(rf"{UUID}$", path.name)) for path in SHARED_MEMORY.iterdir())
    share = min(usage.total // (2 * max(count, 1)), MAX_SHARE_BYTES)
    return share // STEP_BYTES * STEP_BYTES, True


class SharedMemory:
    def __init__(self, server: Process) -> None:
        self._server = server
        self._histories: dict[Process, _History] = {}

    def _has_mappings_to_spare(self) -> bool:
        return Path(f"/proc/{self._server.pid}/maps").read_bytes().count(b"\n") < MAX_MAPPINGS

    def _shrink_if_idle(self, history: _History, kept: int) -> None:
        now = time.monotonic()
        if now > history.shrunk_at + FORGET_SECONDS:
            history.idle_seconds = FIRST_IDLE_SECONDS
        with locked_region(history.stub.region) as region:
            if region is None:
                return
            if 2 * region.needed_size > region.size:
                history.unused_since = None
                return
            history.unused_since = history.unused_since or now
            if now < history.unused_since + history.idle_seconds:
                return
            if self._has_mappings_to_spare():
                region.cut_to(kept)
                log.debug("took back the shared memory that %s left", history.stub.model)
        history.unused_since, history.shrunk_at = None, now
        history.idle_seconds = min(2 * history.idle_seconds, LONGEST_IDLE_SECONDS)

    def _tend_one(self, history: _History, share: int, reserves: bool) -> None:
        stub = history.stub
        status, kept = stub.region.stat(), max(share, stub.first_region_bytes, STEP_BYTES)
        taken = status.st_blocks * 512
        if status.st_size > kept:
            self._shrink_if_idle(history, kept)
        elif taken > kept + STEP_BYTES:  # More stubs have come, so each share is smaller.
            with locked_region(stub.region) as region:
                if region:
                    region.cut_to(region.size)
        elif reserves and taken < share:
            kernel.reserve(stub.region, share)

    def tend(self, living: Sequence[Process]) -> None:
        """Call it about once a second, with the server's children."""
        known, self._histories = self._histories, {}
        for process in living:
            if process in known:
                self._histories[process] = known[process]
            elif stub := stubs.as_stub(process):
                self._histories[process] = _History(stub)
        if not self._histories:
            return
        share, reserves = _share()
        for history in self._histories.values():
            # The stub may have ended, or the file system may be full for now.
            with suppress(OSError, ValueError):
                self._tend_one(history, share, reserves)
