"""Between numpy's arrays and what a PyTorch model takes and gives."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from triton_backend.config import Config, full_shape

RENAMED = {"float16": "FP16", "bfloat16": "BF16", "float32": "FP32", "float64": "FP64"}


def to_torch(array: NDArray[Any], data_type: str | None, device: Any) -> Any:
    """PyTorch has no tensor of strings, so they become a list."""
    if array.dtype == object:
        return array.ravel().tolist()
    tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
    return (tensor.view(torch.bfloat16) if data_type == "TYPE_BF16" else tensor).to(device)


def _type_of(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return "TYPE_STRING" if isinstance(value, str | list) else type(value).__name__
    name = str(value.dtype).removeprefix("torch.")
    return f"TYPE_{RENAMED.get(name, name.upper())}"


def require_type(value: Any, declared: Config) -> None:
    if (found := _type_of(value)) != declared["data_type"]:
        raise ValueError(
            f"the output {declared['name']!r} is {declared['data_type']} in the config, and the "
            f"model gave {found}. Change one of them."
        )


def from_torch(value: Any, declared: Config, config: Config) -> NDArray[Any]:
    if (found := declared["data_type"]) == "TYPE_STRING":
        _, *rest = full_shape(declared, config)
        return np.array(value, object).reshape(-1, *map(abs, rest))
    tensor = value.detach().cpu().contiguous()
    array: NDArray[Any] = (tensor.view(torch.uint16) if found == "TYPE_BF16" else tensor).numpy()
    return array
