"""What a model needs of an instance, as far as its files say."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triton_runtime.base.errors import Error
from triton_runtime.base.text import read_text
from triton_runtime.repository.model import Model
from triton_runtime.repository.schema import enum_name

VLLM_SHARE = 0.9


@dataclass(frozen=True)
class Needs:
    weights: int
    """Bytes in one copy."""
    host_copies: int = 0
    gpu_copies: tuple[tuple[int | None, int], ...] = ()
    """How many on which of the instance's GPUs. None is each, or the host if it has none."""
    least_gpus: int = 0
    parallel_size: int = 1
    executor: str | None = None
    share: float = 0
    """The part of each GPU that vLLM takes, however small its weights."""


def _size(path: Path) -> int:
    """Repositories often hold the same weights as safetensors and as pickles."""
    files = [Path(top, name) for top, _, names in os.walk(path, followlinks=True) for name in names]
    if any(file.suffix == ".safetensors" for file in files):
        files = [file for file in files if file.suffix not in (".bin", ".pt", ".pth")]
    return sum(file.stat().st_size for file in files if file.exists())


def _engine(file: Path) -> Needs:
    try:
        engine: dict[str, Any] = json.loads(read_text(file))
        size = int(engine.get("tensor_parallel_size") or 1)
        size *= int(engine.get("pipeline_parallel_size") or 1)
        share = float(engine.get("gpu_memory_utilization") or VLLM_SHARE)
        weights = _size(file.parent / engine["model"])  # 0 for a name on the Hub.
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Error(f"{file} has a missing or bad engine argument: {error}. Correct it.") from None
    executor = engine.get("distributed_executor_backend")
    copies = tuple((gpu, 1) for gpu in range(min(size, 1024)))
    return Needs(weights // max(size, 1), 0, copies, size * (size > 1), size, executor, share)


def needs_of(model: Model) -> Needs:
    versions = [model.path / str(version) for version in model.served]
    if model.config.backend == "vllm" and versions:
        return _engine(versions[-1] / "model.json")
    host, least = 0, int(model.config.backend == "tensorrt")
    copies: list[tuple[int | None, int]] = [] if model.config.instance_group else [(None, 1)]
    for group in model.config.instance_group:
        kind, count = enum_name(group, "kind"), group.count or 1
        if kind == "KIND_CPU":
            host += count
        else:
            copies += [(gpu, count) for gpu in group.gpus or [0 if kind == "KIND_MODEL" else None]]
            least = max(least, kind == "KIND_GPU", *(gpu + 1 for gpu in group.gpus))
    return Needs(sum(map(_size, versions)), host, tuple(copies), least)
