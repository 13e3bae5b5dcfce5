"""Linux's calls for processes and memory. Not every build of Python has them."""

import ctypes
import errno
import mmap
import os
import resource
import select
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

PIDFD_OPEN, PIDFD_GETFD = 434, 438
FALLOC_FL_KEEP_SIZE = 1
# With the billion that some hosts allow, a program that closes every descriptor takes minutes.
MOST_DESCRIPTORS = 2**16

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@contextmanager
def _handle(pid: int) -> Iterator[int]:
    handle = _checked(_libc.syscall(PIDFD_OPEN, pid, 0))
    try:
        yield handle
    finally:
        os.close(handle)


def reserve(path: Path, size: int) -> None:
    """Set aside the room for a file to grow to this size, without changing the size that it has."""
    with path.open("r+b") as file:
        span = ctypes.c_int64(0), ctypes.c_int64(size)
        _checked(_libc.fallocate(file.fileno(), FALLOC_FL_KEEP_SIZE, *span))


@contextmanager
def try_mutex(memory: mmap.mmap, offset: int) -> Iterator[bool]:
    """Take the pthread mutex at this place in shared memory if it is free, and yield if it was."""
    address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory, offset)))
    result = _libc.pthread_mutex_trylock(address)
    try:
        yield result == 0
    finally:
        if result in (0, errno.EOWNERDEAD):
            _libc.pthread_mutex_unlock(address)


def borrow(pid: int, descriptor: int) -> int:
    """A copy of another process's descriptor. It takes the right to trace that process."""
    with _handle(pid) as handle:
        return _checked(_libc.syscall(PIDFD_GETFD, handle, descriptor, 0))


def sleep_until_one_ends(pids: Iterable[int], seconds: float) -> None:
    """Before Linux 5.3 it sleeps for the whole time."""
    watch = select.poll()
    with ExitStack() as handles:
        for pid in pids:
            with suppress(OSError):
                watch.register(handles.enter_context(_handle(pid)), select.POLLIN)
        watch.poll(seconds * 1000)


def raise_descriptor_limit(wanted: int = MOST_DESCRIPTORS) -> int:
    """For this process and what it starts, since each waiting request holds a socket."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft := max(soft, min(wanted, hard)), hard))
    return soft
