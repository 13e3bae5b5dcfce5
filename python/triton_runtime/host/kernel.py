"""Linux's descriptors for processes and memory. Not every build of Python has them."""

import ctypes
import os
import resource
import select
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

PIDFD_OPEN, PIDFD_GETFD = 434, 438
MFD_CLOEXEC = 1
# With the billion that some hosts allow, a program that closes every descriptor takes minutes.
MOST_DESCRIPTORS = 2**16

_libc = ctypes.CDLL(None, use_errno=True)


def _descriptor(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@contextmanager
def _handle(pid: int) -> Iterator[int]:
    handle = _descriptor(_libc.syscall(PIDFD_OPEN, pid, 0))
    try:
        yield handle
    finally:
        os.close(handle)


def memory_file(name: str) -> int:
    """It needs no room on any disk, and ends with its process."""
    return _descriptor(_libc.memfd_create(name.encode(), MFD_CLOEXEC))


def borrow(pid: int, descriptor: int) -> int:
    """A copy of another process's descriptor. It takes the right to trace that process."""
    with _handle(pid) as handle:
        return _descriptor(_libc.syscall(PIDFD_GETFD, handle, descriptor, 0))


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
