"""Pin files: JSON that names files by hash, with a format version and no URL."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from triton_dev import CHECKOUT
from triton_runtime.base.errors import Error
from triton_runtime.base.files import hash_file
from triton_runtime.base.formats import Format
from triton_runtime.base.text import read_object
from triton_runtime.base.walk import with_steps

FORMAT = Format(1)
WHEELS = CHECKOUT / "nix/pins/wheels.json"
CONDA = CHECKOUT / "nix/pins/conda.json"
VLLM = CHECKOUT / "pkgs/triton-vllm-backend/wheels.json"
CUDA = CHECKOUT / "pkgs/triton-onnxruntime-backend-cuda/wheels.json"
CPU_TORCH = CHECKOUT / "pkgs/triton-torch-backend/conda.json"
CUDA_TORCH = CHECKOUT / "pkgs/triton-torch-backend-cuda/wheels.json"
FOREST = CHECKOUT / "pkgs/triton-forest-backend/wheels.json"
TRANSFORMERS = CHECKOUT / "pkgs/triton-transformers-backend-torch/wheels.json"
INFINITY = CHECKOUT / "python/triton_dev/bench/infinity.json"
SCHEMAS = CHECKOUT / "nix/pins/schemas.json"
CLIENTS = CHECKOUT / "nix/pins/clients.json"
FRAMEWORKS = CHECKOUT / "nix/pins/frameworks.json"

Pin = dict[str, Any]


def read(path: Path, *required: str) -> Pin:
    if (pins := read_object(path)).get("format") != FORMAT.version:
        raise Error(f"{path} is not a pin file of format {FORMAT.version}. Is it the right file?")
    if missing := [key for key in required if key not in pins]:
        raise Error(f"{path} pins no {', '.join(missing)}. Is it the right file?")
    return pins


def wheels(groups: Iterable[str]) -> list[Pin]:
    """The project's wheels for some dependency groups, with everything that they require."""
    pins = read(WHEELS)
    names = (name for group in groups for name in pins["groups"][group])
    needed = with_steps(names, lambda name: pins["wheels"][name]["requires"])
    return [pins["wheels"][name] for name in sorted(needed)]


def requirement(wheel: Pin) -> str:
    """The line that makes pip accept this file and no other."""
    name, version, *_ = wheel["file"].split("-")
    return f"{name}=={version} --hash=sha256:{wheel['sha256']}\n"


def matches(path: Path, pin: Pin) -> bool:
    return path.is_file() and hash_file(path) == pin["sha256"]
