"""Room for the store's own records, so that a full disk can still be cleared."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from triton_runtime.base.errors import Error
from triton_runtime.models.store.models import ModelStore

RESERVE_BYTES = 2**20
# For a ledger, and the directory of links that a change makes.
LEAST_BYTES = 2**15
FULL = (errno.ENOSPC, errno.EDQUOT)


def _has_room(store: ModelStore, size: int) -> bool:
    """By trying, since neither a quota nor root's own blocks show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=store.internal, prefix=".draft-") as probe:
            os.posix_fallocate(probe.fileno(), 0, size)
    except OSError as error:
        return error.errno not in FULL
    return True


def keep_reserve(store: ModelStore) -> None:
    """As much of it as fits."""
    with suppress(OSError), (store.internal / "reserve").open("ab") as file:
        if (size := min(RESERVE_BYTES, shutil.disk_usage(store.internal).free // 2)) > file.tell():
            os.posix_fallocate(file.fileno(), 0, size)


def release_reserve(store: ModelStore) -> bool:
    """Only if the disk is nearly full. Returns whether it is."""
    if is_short := not _has_room(store, RESERVE_BYTES):
        (store.internal / "reserve").unlink(missing_ok=True)
    return is_short


@contextmanager
def for_change(store: ModelStore, unchanged: str) -> Iterator[bool]:
    """Refuses a change that could not be finished. Yields whether the disk is nearly full."""
    is_short = release_reserve(store)
    try:
        if is_short and not _has_room(store, LEAST_BYTES):
            fix = "Run triton-runtime models gc, or free a little space, and try again."
            raise Error(f"the disk of {store.root} is full, so {unchanged}. {fix}")
        yield is_short
    finally:
        keep_reserve(store)
