"""A fake NVML library, for the real binding to load."""

from pathlib import Path

from support import python_model, run, write_tree


def driver(host, *cards, init=0, cuda=0, cuda_init=0):
    directory = host.root / "driver"
    directory.mkdir()
    defines = (f"-DCARDS={','.join(cards)}", f"-DINIT={init}", "-Wl,-soname,libnvidia-ml.so.1")
    defines += (f"-DCUDA={cuda}", f"-DCUDA_INIT={cuda_init}", f'-DTAKEN="{host.root}/taken"')
    source, library = Path(__file__).with_name("fake_nvml.c"), directory / "libnvidia-ml.so.1"
    run("cc", "-shared", "-fPIC", "-nostdlib", *defines, source, "-o", library)
    (directory / "libcuda.so.1").symlink_to(library)
    host.variables |= {
        "LD_LIBRARY_PATH": directory,
        "TRITON_SKIP_GPU_CHECK": 0,
        "TRITON_SKIP_STUB_CHECK": 1,
    }
    return directory


def small_cards(host, count):
    """Of 1,000 MiB each, for `gpu_model`."""
    cards = (f'{{"GPU-{n}", "NVIDIA L4", 1000, 990, 34, 0, 0, 0}}' for n in range(count))
    (driver(host, *cards) / "libcuda.so.1").unlink()  # Triton would try to use it.


def gpu_model(host, name, mib, expression="x"):
    """Its weights are of that size, and it takes as much of its instance's first card."""
    files = python_model(name, expression, "import os, struct, time")
    files[f"{name}/config.pbtxt"] = files[f"{name}/config.pbtxt"].replace("KIND_CPU", "KIND_MODEL")
    files[f"{name}/1/model.py"] += f"""
    def initialize(self, _):
        card = int(os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0])
        with open("{host.root}/taken", "ab") as file:
            file.write(struct.pack("3q", card, os.getpid(), {mib}))
"""
    with (write_tree(host.repository, files) / name / "1/weights").open("wb") as weights:
        weights.truncate(mib << 20)
