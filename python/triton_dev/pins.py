"""Pin files: JSON that names files by hash, with a format version and no URL."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from triton_dev import CHECKOUT
from triton_runtime.base.errors import Error
from triton_runtime.base.files import replacing
from triton_runtime.base.text import read_text

FORMAT = 1
WHEELS = CHECKOUT / "nix/pins/wheels.json"
CONDA = CHECKOUT / "nix/pins/conda.json"
VLLM = CHECKOUT / "pkgs/triton-vllm-backend/wheels.json"
CUDA = CHECKOUT / "pkgs/triton-onnxruntime-backend-cuda/wheels.json"

Pin = dict[str, Any]


def read(path: Path, *required: str) -> Pin:
    try:
        pins = json.loads(read_text(path))
    except ValueError:
        pins = None
    if not isinstance(pins, dict) or pins.get("format") != FORMAT:
        raise Error(f"{path} is not a pin file of format {FORMAT}. Is it the right file?")
    if missing := [key for key in required if key not in pins]:
        raise Error(f"{path} pins no {', '.join(missing)}. Is it the right file?")
    return pins


def write(path: Path, pins: Pin) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format": FORMAT, **pins}, indent=2) + "\n")


def wheels(groups: Iterable[str]) -> list[Pin]:
    """The project's wheels for some dependency groups, with everything that they require."""
    pins = read(WHEELS)
    pending = [name for group in groups for name in pins["groups"][group]]
    found: dict[str, Pin] = {}
    while pending:
        name = pending.pop()
        if name not in found:
            found[name] = pins["wheels"][name]
            pending += found[name]["requires"]
    return [found[name] for name in sorted(found)]


def requirement(wheel: Pin) -> str:
    """The line that makes pip accept this file and no other."""
    name, version, *_ = wheel["file"].split("-")
    return f"{name}=={version} --hash=sha256:{wheel['sha256']}\n"


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def matches(path: Path, pin: Pin) -> bool:
    return path.is_file() and sha256(path) == pin["sha256"]
