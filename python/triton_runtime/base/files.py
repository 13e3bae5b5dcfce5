"""Listing, locking, and writing so that no reader sees half of anything."""

import errno
import fcntl
import hashlib
import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.waiting import wait_until

AT_FDCWD, RENAME_EXCHANGE = -100, 2

SYSTEM_DIRECTORIES = (
    "#recycle",
    "$RECYCLE.BIN",
    "@eaDir",
    "System Volume Information",
    "__MACOSX",
    "__pycache__",
    "lost+found",
)


def stamp(status: os.stat_result) -> str:
    """What changes whenever a file does. It has no device number, which a remount may change."""
    return f"file:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**18):
            digest.update(block)
    return digest.hexdigest()


def source_of(module: str) -> Path:
    """Its main file, without importing it. Ours stands in for one that is not installed."""
    import importlib.util

    spec = importlib.util.find_spec(module)
    return Path((spec and spec.origin) or __file__)


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.{unit != 'B':d}f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def nearest_existing(path: Path) -> Path:
    """The path, or else the directory in which making it would start."""
    return next(found for found in (path, *path.parents) if found.exists())


def require_space(directory: Path, size: int, advice: str) -> None:
    if size > (free := shutil.disk_usage(nearest_existing(directory)).free):
        sizes = f"{size_text(size)} of space, and has {size_text(free)}"
        raise Error(f"{directory} needs {sizes}. {advice}")


def require_writable(directory: Path) -> None:
    """Raise the OSError that making an entry in `directory` would, without making one."""
    if not os.access(existing := nearest_existing(directory), os.W_OK):
        is_mounted_so = os.statvfs(existing).f_flag & os.ST_RDONLY
        number = errno.EROFS if is_mounted_so else errno.EACCES
        raise OSError(number, os.strerror(number), str(directory))


def names_in(directory: Path) -> list[str]:
    """In order. None if `directory` is absent."""
    return sorted(os.listdir(directory)) if directory.is_dir() else []  # noqa: PTH208


def directories_in(parent: Path) -> dict[str, Path]:
    """By name, through links, without hidden ones. None if `parent` is absent."""
    visible = {name: parent / name for name in names_in(parent) if not is_hidden(name)}
    return {name: path for name, path in visible.items() if path.is_dir()}


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_DIRECTORIES


def require_plain_name(name: str, subject: str) -> None:
    """Triton passes the names of models and backends to bash."""
    if not re.fullmatch(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,199}", name):
        raise Error(
            f"{subject} has a name that is unsafe for Triton, which passes it to bash. "
            "Use up to 200 of A-Z a-z 0-9 . _ and -, with no leading dot."
        )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an unused name beside `path`. What the block puts there replaces `path` at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_tree(path: Path) -> None:
    """Read-only directories too."""
    if path.is_symlink() or not path.is_dir():
        path.unlink()
        return
    for directory, _, _ in os.walk(path):
        Path(directory).chmod(0o700)
    shutil.rmtree(path)


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """By default only the owner can read the file."""
    with replacing(path) as draft:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
            file.flush()
            os.fsync(descriptor)


def call_libc(name: str, *arguments: int | bytes | None, path: Path) -> None:
    import ctypes

    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_directory(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def sync_filesystem(path: Path) -> None:
    """For thousands of files, this is many times faster than an fsync of each."""
    with _opened(path) as descriptor:
        call_libc("syncfs", descriptor, path=path)


def exchange(spare: Path, live: Path) -> None:
    """Swap two paths of any type. Where the kernel can't, as on NFS, `live` is briefly absent."""
    arguments = (AT_FDCWD, bytes(spare), AT_FDCWD, bytes(live), RENAME_EXCHANGE)
    try:
        call_libc("renameat2", *arguments, path=live)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS):
            raise
        backup = live.rename(spare.with_name(f"{spare.name}.{os.urandom(4).hex()}"))
        try:
            spare.rename(live)
        except OSError:
            backup.rename(live)
            raise
        backup.rename(spare)


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def open_lock(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise Error(f"the lock {path} is not a regular file. Remove it.")
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


@contextmanager
def locked_directory(path: Path) -> Iterator[None]:
    """Wait for a lock that needs no file, and so no right to write."""
    with _opened(path) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def locked(path: Path, timeout: float = math.inf, shared: bool = False) -> Iterator[None]:
    """Hold a lock, which the kernel releases if the process dies."""
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with os.fdopen(open_lock(path), "rb", 0) as file:
        if not wait_until(lambda: try_lock(file.fileno(), mode), timeout):
            raise Error(
                f"another command has held {path} for {timeout:g} s. "
                "Let it finish, or raise TRITON_RESOLVE_LOCK_TIMEOUT."
            )
        yield
