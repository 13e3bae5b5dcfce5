"""A directory that only this user can reach, which lasts as long as its process."""

import atexit
import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import locked, locked_directory, open_lock, remove_tree

PREFIX, SCRATCH_PREFIX, LOCK, HELD = "triton-run-", ".triton-scratch-", "lock", "held"
# A socket's path may have 107 bytes, and Triton passes a model's to bash.
USABLE_PARENT = re.compile(r"[\w/.-]{1,70}", re.ASCII)
# What neither bash nor a search path, such as PATH, gives a meaning to.
PLAIN_PATH = re.compile(r"[\w/.+@=,-]+", re.ASCII)


def unused_path() -> Path:
    import tempfile  # Activations need the rest of this module, and not this.

    parent = usual if USABLE_PARENT.fullmatch(usual := tempfile.gettempdir()) else "/tmp"
    return Path(parent, PREFIX + os.urandom(4).hex())


def sweep(own: Path) -> None:
    """Remove those of its kind that processes which were killed have left."""
    for root in own.parent.glob(f"{own.name.rpartition('-')[0]}-*"):
        with suppress(OSError, Error):
            if root.lstat().st_uid == os.geteuid() and (root / HELD).exists():
                with locked(root / LOCK, timeout=0):
                    remove_tree(root)


@contextmanager
def holding(root: Path) -> Iterator[Path]:
    """Make `root`, which must not exist, for the length of the block."""
    sweep(root)
    root.mkdir(0o700)
    try:
        # systemd-tmpfiles removes old files, except from a directory that is itself locked.
        with locked(root / LOCK), locked_directory(root):
            (root / HELD).touch()
            yield root
    finally:
        with suppress(OSError):
            remove_tree(root)


def hold(root: Path) -> int:
    """Make `root`, which must not exist, and return the descriptor that keeps `sweep` off it.

    A program that this process becomes inherits that.
    """
    sweep(root)
    root.mkdir(0o700)
    lock = open_lock(root / LOCK)
    for descriptor in (lock, os.open(root, os.O_RDONLY)):  # The second is for systemd-tmpfiles.
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.set_inheritable(descriptor, True)
    (root / HELD).touch()
    return lock


def plain_path(directory: Path) -> Path:
    """Return a path to `directory` that bash reads as one word, through a link if need be.

    The link lasts until this process, and any that it becomes, has ended.
    """
    if PLAIN_PATH.fullmatch(str(directory)):
        return directory
    root = unused_path()
    lock = hold(root)
    atexit.register(sweep, root)
    atexit.register(os.close, lock)  # This one runs first.
    (root / "link").symlink_to(directory.absolute())
    return root / "link"


def scratch_in(parent: Path) -> AbstractContextManager[Path]:
    """For large files."""
    parent.mkdir(parents=True, exist_ok=True)
    return holding(parent / f"{SCRATCH_PREFIX}{os.urandom(4).hex()}")
