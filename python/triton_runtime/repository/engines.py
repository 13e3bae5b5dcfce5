"""The libraries that our backends run models on, told from their files: an import takes seconds."""

import re
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.text import read_text

LISTINGS = ("python-path.txt", "child-python-path.txt")


@dataclass(frozen=True)
class GpuEngine:
    name: str
    sign: str
    """A file that only its build for CUDA has."""
    lacks: Collection[int] = ()
    """The major compute capabilities that its wheel has no code for, though its CUDA has."""


TORCH = GpuEngine("PyTorch", "torch/lib/libtorch_cuda.so")
ONNX_RUNTIME = GpuEngine(
    "ONNX Runtime", "onnxruntime/capi/libonnxruntime_providers_cuda.so", lacks=(10, 11)
)


@dataclass(frozen=True)
class GpuBuild:
    engine: GpuEngine
    cuda: int | None
    """The major version, unless it takes the host's own CUDA libraries."""


def is_packaged(home: Path) -> bool:
    """Whether the backend in this directory is from Nix, and so lists its own wheels."""
    return any((home / name).exists() for name in LISTINGS)


def search_path(home: Path) -> list[Path]:
    """Of the backend in this directory. One from pip lists nothing, and has our own."""
    listings = [home / name for name in LISTINGS if (home / name).exists()]
    lines = [line for listing in listings for line in read_text(listing).splitlines()]
    return list(map(Path, lines if listings else sys.path))


def torch_version(directories: Iterable[Path]) -> tuple[int, int] | None:
    """Return the release of the first PyTorch in these directories."""
    packages = (directory / "torch" for directory in directories)
    package = next(filter(Path.is_dir, packages), None)
    if package is None or not (package / "version.py").is_file():
        return None
    found = re.search(r"__version__ = .(\d+)\.(\d+)", read_text(package / "version.py"))
    return (int(found[1]), int(found[2])) if found else None


def gpu_builds(home: Path, engines: Iterable[GpuEngine]) -> Sequence[GpuBuild]:
    directories = search_path(home)
    runtimes = (
        file for one in directories for file in one.glob("nvidia/*/lib/libcudart.so.[0-9][0-9]")
    )
    cuda = next((int(file.suffix[1:]) for file in runtimes), None)
    return [
        GpuBuild(engine, cuda)
        for engine in engines
        if any((directory / engine.sign).exists() for directory in directories)
    ]
