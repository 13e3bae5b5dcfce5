"""A directory that only this user can reach, which lasts as long as its process."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import locked, remove_tree

PREFIX, SCRATCH_PREFIX, LOCK, HELD = "triton-run-", ".triton-scratch-", "lock", "held"
# A socket's path may have 107 bytes, and Triton passes a model's to bash.
USABLE_PARENT = re.compile(r"[\w/.-]{1,70}", re.ASCII)


def unused_path() -> Path:
    parent = usual if USABLE_PARENT.fullmatch(usual := tempfile.gettempdir()) else "/tmp"
    return Path(parent, PREFIX + os.urandom(4).hex())


def _sweep(own: Path) -> None:
    """Remove those of its kind that processes which were killed have left."""
    for root in own.parent.glob(f"{own.name.rpartition('-')[0]}-*"):
        with suppress(OSError, Error):
            if root.lstat().st_uid == os.geteuid() and (root / HELD).exists():
                with locked(root / LOCK, timeout=0):
                    remove_tree(root)


@contextmanager
def holding(root: Path) -> Iterator[Path]:
    """Make `root`, which must not exist, for the length of the block."""
    _sweep(root)
    root.mkdir(0o700)
    try:
        with locked(root / LOCK):
            (root / HELD).touch()
            yield root
    finally:
        with suppress(OSError):
            remove_tree(root)


def scratch_in(parent: Path) -> AbstractContextManager[Path]:
    """For large files."""
    parent.mkdir(parents=True, exist_ok=True)
    return holding(parent / f"{SCRATCH_PREFIX}{os.urandom(4).hex()}")
