"""A fake NVML library, for the real binding to load."""

from pathlib import Path

from support import run


def driver(host, *cards, init=0, cuda=0, cuda_init=0):
    directory = host.root / "driver"
    directory.mkdir()
    defines = (f"-DCARDS={','.join(cards)}", f"-DINIT={init}", "-Wl,-soname,libnvidia-ml.so.1")
    defines += (f"-DCUDA={cuda}", f"-DCUDA_INIT={cuda_init}")
    source, library = Path(__file__).with_name("fake_nvml.c"), directory / "libnvidia-ml.so.1"
    run("cc", "-shared", "-fPIC", "-nostdlib", *defines, source, "-o", library)
    (directory / "libcuda.so.1").symlink_to(library)
    host.variables |= {
        "LD_LIBRARY_PATH": directory,
        "TRITON_SKIP_GPU_CHECK": 0,
        "TRITON_SKIP_STUB_CHECK": 1,
    }
    return directory
