"""Giving this process a file system of its own, with no privilege. It must have one thread."""

import fcntl
import os
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from triton_runtime.base.files import call_libc

USERS, MOUNTS, NETWORK = 0x10000000, 0x20000, 0x40000000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_MOVE, MS_REC = 1, 32, 4096, 8192, 16384
MS_UNBINDABLE, MS_SLAVE = 1 << 17, 1 << 19
NS_GET_PARENT, SIOCSIFFLAGS, IFF_UP = 0xB702, 0x8914, 1
SELF, ROOT = Path("/proc/self"), Path("/")


def mount(source: str | Path, target: Path, flags: int = 0, kind: str = "", data: str = "") -> None:
    named = (os.fsencode(source), bytes(target), kind.encode())
    call_libc("mount", *named, flags, data.encode() or None, path=target)


def _unshare(kinds: int) -> None:
    call_libc("unshare", kinds, path=SELF / "ns")


def _become_own_user() -> None:
    """With the same ids, so that the next program has no capability left."""
    user, group = os.geteuid(), os.getegid()
    _unshare(USERS)
    (SELF / "setgroups").write_bytes(b"deny")
    (SELF / "uid_map").write_bytes(b"%d %d 1" % (user, user))
    (SELF / "gid_map").write_bytes(b"%d %d 1" % (group, group))


def join_user_of(process: Path) -> bool:
    """Enter its user namespace, if that is a child of ours. `process` is its directory in /proc."""
    with suppress(OSError), (process / "ns/user").open("rb") as theirs:
        with os.fdopen(fcntl.ioctl(theirs, NS_GET_PARENT), "rb") as parent:
            is_child = os.path.samestat(os.fstat(parent.fileno()), (SELF / "ns/user").stat())
        if is_child:
            call_libc("setns", theirs.fileno(), USERS, path=process)
        return is_child
    return False


def isolate(kinds: int = MOUNTS) -> None:
    """What the host mounts later still shows here, and nothing goes the other way."""
    try:
        _unshare(kinds)
    except PermissionError:
        _become_own_user()
        _unshare(kinds)
    mount("", ROOT, MS_REC | MS_SLAVE)
    if kinds & NETWORK:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def refusal(kinds: int = MOUNTS) -> str | None:
    """Why `isolate` would fail, as a child process finds."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            isolate(kinds)
            status = 0
        except OSError as error:
            status = error.errno or 1
        finally:
            os._exit(status)
    number = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return os.strerror(number) if number else None


def begin_root(place: Path, name: str) -> None:
    """An empty file system at `place`, which /proc/PID/mountinfo lists by `name`."""
    mount(name, place, 0, "tmpfs", "mode=755")
    mount("", place, MS_UNBINDABLE)  # Or showing a directory above it would show it again.


def show(outer: Path, inner: Path) -> None:
    inner.parent.mkdir(parents=True, exist_ok=True)
    if outer.is_symlink():
        inner.symlink_to(outer.readlink())
        return
    inner.mkdir(exist_ok=True) if outer.is_dir() else inner.touch()
    mount(outer, inner, MS_BIND | MS_REC)


def show_in_place(paths: Iterable[Path], root: Path) -> None:
    for path in paths:
        show(path, root / path.relative_to(ROOT))


def switch_root(place: Path, is_writable: bool) -> None:
    """A plain chroot would forbid the programs in it to make namespaces of their own."""
    os.chdir(place)
    mount(place, ROOT, MS_MOVE)
    os.chroot(".")
    mount("", ROOT, MS_SLAVE)
    if not is_writable:
        mount("", ROOT, MS_REMOUNT | MS_RDONLY)
