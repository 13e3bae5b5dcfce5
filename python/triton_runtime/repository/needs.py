"""What a model needs of a host, as far as its files say."""

import os
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.repository.model import Model
from triton_runtime.repository.schema import enum_name


@dataclass(frozen=True)
class Needs:
    weights: int
    """Bytes in one copy."""
    host_copies: int = 0
    gpu_copies: tuple[tuple[int | None, int], ...] = ()
    """How many on which of the instance's GPUs. None is each, or the host if it has none."""
    least_gpus: int = 0
    parallel_size: int = 1
    share: float = 0
    """The part of each GPU that vLLM takes, however small its weights."""
    steps: tuple[str, ...] = ()


def size_of_weights(path: Path) -> int:
    """Repositories often hold the same weights as safetensors and as pickles."""
    files = [Path(top, name) for top, _, names in os.walk(path, followlinks=True) for name in names]
    if any(file.suffix == ".safetensors" for file in files):
        files = [file for file in files if file.suffix not in (".bin", ".pt", ".pth")]
    return sum(file.stat().st_size for file in files if file.exists())


def needs_of_instances(model: Model) -> Needs:
    """Each instance holds a copy of every served version."""
    versions = [model.path / str(version) for version in model.served]
    host, least = 0, 0
    copies: list[tuple[int | None, int]] = [] if model.config.instance_group else [(None, 1)]
    for group in model.config.instance_group:
        kind, count = enum_name(group, "kind"), group.count or 1
        if kind == "KIND_CPU":
            host += count
        else:
            copies += [(gpu, count) for gpu in group.gpus or [0 if kind == "KIND_MODEL" else None]]
            least = max(least, kind == "KIND_GPU", *(gpu + 1 for gpu in group.gpus))
    return Needs(sum(map(size_of_weights, versions)), host, tuple(copies), least)
