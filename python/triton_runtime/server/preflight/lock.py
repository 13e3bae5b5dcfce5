"""The lock that keeps two starts on the same ports from racing."""

import hashlib
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from triton_runtime.base import files
from triton_runtime.base.errors import Error
from triton_runtime.base.process import STDERR
from triton_runtime.base.waiting import wait_until
from triton_runtime.host import processes
from triton_runtime.host.ports import Endpoint
from triton_runtime.settings import Preflight

SECONDS = 10


def _is_ours(directory: Path) -> bool:
    status = processes.seen(directory.lstat, None)
    return bool(status and stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid())


def _default_directory(settings: Preflight) -> Path:
    for directory in (settings.runtime_directory, Path(f"/run/user/{os.geteuid()}")):
        # After su or sudo, the variable may still name the other user's.
        if directory and _is_ours(directory.resolve()) and os.access(directory, os.W_OK):
            return directory
    own = settings.temporary_directory / f"triton-preflight/{os.geteuid()}"
    with suppress(OSError):
        own.parent.mkdir(parents=True)
        own.parent.chmod(0o1777)  # Every user has a directory in it.
    with suppress(OSError):
        own.mkdir(0o700)
    if not _is_ours(own):
        raise Error(f"{own} cannot be made, or is not yours. Set TRITON_PREFLIGHT_LOCKDIR.")
    return own


def path_for(settings: Preflight, endpoints: Sequence[Endpoint]) -> Path:
    if settings.lock_file:
        return settings.lock_file
    places = sorted(f"{endpoint.address}:{endpoint.port}" for endpoint in endpoints)
    key = hashlib.sha256(" ".join(places).encode()).hexdigest()[:12]
    directory = settings.lock_directory or _default_directory(settings)
    return directory / f"triton-preflight.{key}.lock"


def _inherited(path: Path) -> int | None:
    """As in `triton-preflight triton-serve`, where a new descriptor would wait for the old."""
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if int(link.name) > STDERR and not path.is_symlink() and link.samefile(path):
                return int(link.name)
    return None


def open_lock(path: Path) -> int:
    try:
        return _inherited(path) or files.open_lock(path)
    except OSError as error:
        raise Error(f"the lock {path}: {error.strerror}. Set TRITON_PREFLIGHT_LOCKFILE.") from None


def acquire(descriptor: int, path: Path) -> None:
    if not wait_until(lambda: files.try_lock(descriptor), SECONDS):
        holding = processes.holders({str(path.resolve())})
        names = ", ".join(processes.label(found) for found in holding if found.pid != os.getpid())
        raise Error(
            f"{names or 'another process'} has held the lock {path} for {SECONDS} s. "
            "Stop it, or let it finish starting."
        )
