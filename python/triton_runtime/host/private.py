"""A directory for sockets that only this user can reach, which lasts as long as its process."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import locked

PREFIX, LOCK, HELD = "triton-run-", "lock", "held"
# A socket's path may have 107 bytes, and Triton passes a model's to bash.
USABLE_PARENT = re.compile(r"[\w/.-]{1,70}", re.ASCII)


def unused_path() -> Path:
    parent = usual if USABLE_PARENT.fullmatch(usual := tempfile.gettempdir()) else "/tmp"
    return Path(parent, PREFIX + os.urandom(4).hex())


def _sweep(parent: Path) -> None:
    """Remove what processes that were killed have left."""
    for root in parent.glob(f"{PREFIX}*"):
        with suppress(OSError, Error):
            if root.lstat().st_uid == os.geteuid() and (root / HELD).exists():
                with locked(root / LOCK, timeout=0):
                    shutil.rmtree(root)


@contextmanager
def holding(root: Path) -> Iterator[Path]:
    """Make `root`, which must not exist, for the length of the block."""
    _sweep(root.parent)
    root.mkdir(0o700)
    try:
        with locked(root / LOCK):
            (root / HELD).touch()
            yield root
    finally:
        shutil.rmtree(root, ignore_errors=True)
