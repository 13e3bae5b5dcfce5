"""What starts each command of an install without root: it shows the prefix's store at /nix.

It runs on the installer's small Python, and then becomes the command.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from triton_runtime.base.files import locked_directory
from triton_runtime.host import namespaces
from triton_runtime.host.namespaces import MS_BIND, ROOT, SELF
from triton_runtime.host.prefix import Prefix

STORE = Path("/nix/store")
MARK = "triton-runtime-store"
FORBIDDEN = (
    "this host forbids user namespaces ({}), which an install without root needs. "
    "Run the installer as root, which installs to /nix and needs none."
)


def _has_entered(process: Path) -> bool:
    with suppress(OSError):
        is_own = process.stat().st_uid == os.geteuid()
        return is_own and f" tmpfs {MARK} ".encode() in (process / "mountinfo").read_bytes()
    return False


def _load_gpu_modules() -> None:
    """CUDA has this setuid program make its devices, which it cannot do from a namespace."""
    if Path("/proc/driver/nvidia").exists() and not Path("/dev/nvidia-uvm").exists():
        with suppress(OSError):
            arguments = ["nvidia-modprobe", "-u", "-c=0"]
            os.waitpid(os.posix_spawn("/usr/bin/nvidia-modprobe", arguments, {}), 0)


def _show_store(prefix: Prefix) -> None:
    namespaces.begin_root(prefix.mount_point, MARK)
    if STORE.is_dir():
        os.chdir(prefix.store)  # An overlay's options have no room for every path.
        try:
            namespaces.mount("overlay", STORE, 0, "overlay", f"lowerdir=.:{STORE}")
        except OSError:  # Before Linux 5.11, the host's own store has to be hidden.
            namespaces.mount(prefix.store, STORE, MS_BIND)
        return
    for path in sorted(set(ROOT.iterdir()) - {STORE.parent}):
        with suppress(OSError):  # Such as a network's share that has gone.
            namespaces.show_in_place([path], prefix.mount_point)
    namespaces.show(prefix.store, prefix.mount_point / STORE.relative_to(ROOT))
    namespaces.switch_root(prefix.mount_point, is_writable=False)


def _enter(prefix: Prefix) -> None:
    directory = ROOT
    with suppress(OSError):
        directory = Path.cwd()
    _load_gpu_modules()
    with locked_directory(prefix.launcher):
        # From one user namespace, `status` could not see into the processes of another.
        for process in filter(_has_entered, Path("/proc").glob("[0-9]*")):
            if namespaces.join_user_of(process):
                break
        namespaces.isolate()
        _show_store(prefix)
    try:
        os.chdir(directory)
    except OSError:
        os.chdir(ROOT)


def main() -> None:
    prefix, (name, *arguments) = Prefix(Path(sys.argv[1])), sys.argv[2:]
    command = prefix.profile / "bin" / name
    try:
        if not (_has_entered(SELF) and command.exists()):
            _enter(prefix)
    except OSError as error:
        sys.exit(f"error: {FORBIDDEN.format(f'{error.filename}: {error.strerror}')}")
    if not command.exists():
        sys.exit(f"error: {command} is not installed. Run the installer again.")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that outlives exec.
        signal.signal(number, signal.SIG_DFL)
    os.execv(command, [str(command), *arguments])
