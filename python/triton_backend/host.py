"""What the stub can find out about where it runs, which Triton's API does not say."""

import ctypes
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path


def _cgroup_values(
    root: Path, controller: str, v1_files: Sequence[str], v2_file: str
) -> Iterator[list[int]]:
    """Yield the numbers that limit our cgroup and each above it, under either version."""
    mount = root / "sys/fs/cgroup"
    for line in (root / "proc/self/cgroup").read_text(errors="replace").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        top, files = (mount / controller, v1_files) if controllers else (mount, [v2_file])
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # "max" is no limit, and so is -1.
                words = " ".join((top / group / file).read_text() for file in files).split()
                if min(numbers := list(map(int, words))) > 0:
                    yield numbers


def _core_of(root: Path, cpu: int) -> str:
    try:
        return (root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)


def usable_cores(root: Path = Path("/")) -> int:
    """An engine counts the host's, and a container with that many threads is throttled."""
    limits: list[float] = [len({_core_of(root, cpu) for cpu in os.sched_getaffinity(0)})]
    with suppress(OSError):
        quotas = _cgroup_values(root, "cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cpu.max")
        limits += (quota / period for quota, period in quotas)
    return max(math.floor(min(limits)), 1)


def usable_memory(root: Path = Path("/")) -> int:
    """Return the bytes that the host has, or the container's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        for found in _cgroup_values(root, "memory", ["memory.limit_in_bytes"], "memory.max"):
            limits += found
    return min(limits)


def server_options(backend: str) -> dict[str, str]:
    """The server's --backend-config settings that apply to this backend."""
    try:
        line = Path(f"/proc/{os.getppid()}/cmdline").read_bytes().decode(errors="replace")
    except OSError:
        return {}
    found = re.findall(rf"\0--backend-config[=\0]({backend},)?([\w.-]+)=([^\0]*)", line)
    return {name: value for _, name, value in sorted(found, key=lambda match: match[0])}


def card_bytes(gpu: int) -> int:
    """Once an engine has started CUDA. ONNX Runtime cannot tell, so this asks the driver."""
    size = ctypes.c_size_t()
    ctypes.CDLL("libcuda.so.1").cuDeviceTotalMem_v2(ctypes.byref(size), gpu)
    return size.value


def remove_openmp_mark() -> None:
    """LLVM's OpenMP leaves a file in shared memory, which outlives a stub that is killed."""
    with suppress(OSError):
        Path(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}").unlink()
