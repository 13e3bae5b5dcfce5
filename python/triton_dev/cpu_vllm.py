"""vLLM for a CPU, built from the makers' source package, for tests and benchmarks.

Their wheels are for CUDA only. As a program, this prints the path of a Python that has it.
"""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path

from triton_dev import CACHE, CHECKOUT, bootstrap, environments, pins, script
from triton_runtime.base.process import Command

# The last release that builds for a CPU with no download. Later ones fetch oneDNN's source.
SOURCE = {
    "file": "vllm-0.16.0.tar.gz",
    "sha256": "1f684bb31fbef59d862e2fe666e23a41f1d39d93f86215ce1ce1db89a8f5665b",
}
# What that release requires, without what needs a GPU or comes with conda-forge's torch.
WHEELS = Path(__file__).with_suffix(".json")

# Torch's own file looks for protobuf, MKL and a CUDA toolkit, none of which vLLM's kernels use.
TORCH_CONFIG = """
add_library(torch INTERFACE IMPORTED)
target_include_directories(torch INTERFACE
  "{prefix}/include" "{prefix}/include/torch/csrc/api/include")
target_link_directories(torch INTERFACE "{prefix}/lib")
target_link_libraries(torch INTERFACE torch_cpu c10 "-Wl,-rpath,{prefix}/lib")
"""

VARIABLES = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
}
"""What it needs to run on a small machine."""


def _build_wheel(prefix: Path, directory: Path) -> None:
    if not shutil.which("g++"):
        Command([CHECKOUT / "scripts/apt-install", "g++"]).output()
    python = prefix / "bin/python3"
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        scratch = Path(name)
        (scratch / "TorchConfig.cmake").write_text(TORCH_CONFIG.format(prefix=prefix))
        (scratch / "pin.txt").write_text(f"vllm==0.16.0 --hash=sha256:{SOURCE['sha256']}\n")
        variables = {
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
            "VLLM_TARGET_DEVICE": "cpu",
            "VLLM_VERSION_OVERRIDE": "0.16.0+cpu",
            "VLLM_CPU_DISABLE_AVX512": "true",  # That code would download oneDNN.
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_ARGS": f"-DTorch_DIR={scratch}",
        }

        def pip(*arguments: str | Path, **more: str) -> None:
            options = ("--quiet", "--no-deps", "--no-build-isolation")
            target = f"--python={python}"
            command = bootstrap.pip(bootstrap.activate(), target, *arguments, *options)
            environment = {**(command.environment or {}), **variables, **more}
            Command(command.arguments, environment).output()

        fetching = ("download", "--no-binary=vllm", "-r", scratch / "pin.txt", "-d", scratch)
        pip(*fetching, VLLM_VERSION_OVERRIDE="0.16.0")
        with tarfile.open(scratch / SOURCE["file"]) as archive:
            archive.extractall(scratch)
        source = scratch / SOURCE["file"].removesuffix(".tar.gz")
        # It has vector types for bfloat16 on AVX2, and selects them only for another CPU.
        kernel = source / "csrc/cpu/mla_decode.cpp"
        other = "#elif defined(__s390x__)"
        kernel.write_text(kernel.read_text().replace(other, f"{other} || defined(__AVX2__)"))
        script.say("Compiling vLLM, which takes some minutes")
        pip("wheel", source, "--wheel-dir", directory)


def python() -> Path:
    prefix = environments.conda_prefix("cpu-torch")
    built = bootstrap.cached("vllm-wheel", (SOURCE, prefix), lambda out: _build_wheel(prefix, out))
    wheels = list(pins.read(WHEELS)["wheels"].values())

    def create(venv: Path) -> None:
        options = ("--without-pip", "--system-site-packages")
        Command([prefix / "bin/python3", "-m", "venv", *options, venv]).output()
        bootstrap.install_wheels(bootstrap.activate(), venv, wheels)
        install = (f"--python={venv}/bin/python", "install", "--quiet", "--no-deps")
        bootstrap.pip(bootstrap.activate(), *install, *built.glob("*.whl")).output()

    return bootstrap.cached("cpu-vllm", (built, wheels), create) / "bin/python"


def main() -> None:
    print(python())
