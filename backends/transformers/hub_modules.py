"""What sentence-transformers does after the transformer: pooling, dense layers and normalising."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from hub_folder import Folder
from numpy.typing import NDArray

from triton_backend.batches import Tensors
from triton_backend.config import ConfigError

Array = NDArray[Any]
Step = Callable[[Array], Array]

WEIGHTS = ("model.safetensors", "pytorch_model.bin")


def _weighed(arrays: Any, tokens: Any, weights: Any) -> Any:
    return arrays.einsum("bt,btd->bd", weights, tokens) / weights.sum(1)[:, None]


# Each takes numpy or torch, a bucket's tokens, and a 1 for each that counts. So a GPU can pool.
POOLINGS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "cls": lambda arrays, tokens, on: _weighed(arrays, tokens, on * (on.cumsum(1) == 1)),
    "max": lambda arrays, tokens, on: arrays.amax(
        arrays.where(on[..., None] > 0, tokens, -math.inf), 1
    ),
    "mean": _weighed,
    "mean_sqrt_len_tokens": lambda arrays, tokens, on: (
        _weighed(arrays, tokens, on) * on.sum(1)[:, None] ** 0.5
    ),
    "weightedmean": lambda arrays, tokens, on: _weighed(
        arrays, tokens, on * arrays.ones_like(on).cumsum(1)
    ),
    "lasttoken": lambda arrays, tokens, on: _weighed(
        arrays, tokens, on * (on.cumsum(1) == on.sum(1)[:, None])
    ),
}
# The switches of older files, in the order in which their results are joined.
SWITCHES = (
    *("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens"),
    *("weightedmean_tokens", "lasttoken"),
)


def sigmoid(values: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -values)))


def softmax(values: Array) -> Array:
    powers = np.exp(values - values.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def normalized(rows: Array) -> Array:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12))


ACTIVATIONS: dict[str, Step] = {
    "GELU": lambda values: values * (1 + np.vectorize(math.erf)(values / math.sqrt(2))) / 2,
    "Identity": lambda values: values,
    "ReLU": lambda values: np.maximum(values, 0),
    "SiLU": lambda values: values * sigmoid(values),
    "Sigmoid": sigmoid,
    "Tanh": np.tanh,
}


def activation(name: str) -> Step:
    """By the name of its class in PyTorch."""
    if (found := ACTIVATIONS.get(name.rpartition(".")[2])) is None:
        raise ConfigError(f"its activation {name} is not one of {', '.join(ACTIVATIONS)}.")
    return found


def _weights(folder: Folder, directory: str) -> Tensors:
    files = (folder.path / directory / name for name in WEIGHTS)
    if (file := next((file for file in files if file.exists()), None)) is None:
        raise ConfigError(f"{folder.path / directory} has no {WEIGHTS[0]}. Add it.")
    if folder.has_graph:
        from safetensors.numpy import load_file

        return dict(load_file(file))
    from hub_torch import read_weights

    return read_weights(file)


def _dense(folder: Folder, directory: str) -> Step:
    config, weights = folder.read(f"{directory}/config.json"), _weights(folder, directory)
    activate = activation(config.get("activation_function", "Tanh"))

    def step(rows: Array) -> Array:
        result = activate(rows @ weights["linear.weight"].T + weights.get("linear.bias", 0))
        if not config.get("use_residual"):
            return result
        bridge = weights.get("residual.weight")
        return np.asarray(result + (rows if bridge is None else rows @ bridge.T))

    return step


def _layer_norm(folder: Folder, directory: str) -> Step:
    weights = _weights(folder, directory)

    def step(rows: Array) -> Array:
        centred = rows - rows.mean(-1, keepdims=True)
        scaled = centred / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)
        return np.asarray(scaled * weights["norm.weight"] + weights["norm.bias"])

    return step


STEPS: dict[str, Callable[[Folder, str], Step]] = {
    "Dense": _dense,
    "Dropout": lambda *_: ACTIVATIONS["Identity"],
    "LayerNorm": _layer_norm,
    "Normalize": lambda *_: normalized,
}


class Modules:
    """A model that lists none gets the mean of its tokens, or a decoder's last."""

    def __init__(self, folder: Folder) -> None:
        rest = folder.modules
        config = folder.read(f"{rest[0][1]}/config.json") if rest else {}
        if rest and (rest[0][0] != "Pooling" or any(kind not in STEPS for kind, _ in rest[1:])):
            known = f"Pooling, and then any of {', '.join(STEPS)}"
            raise ConfigError(f"modules.json has {[kind for kind, _ in rest]}. We run {known}.")
        is_decoder = "ForCausalLM" in str(folder.config.get("architectures"))
        usual = "lasttoken" if is_decoder and not rest else "mean"
        switched = zip(SWITCHES, POOLINGS, strict=True)
        older = [mode for switch, mode in switched if config.get(f"pooling_mode_{switch}")]
        modes = config.get("pooling_mode") or older or usual
        self._poolings = [POOLINGS[mode] for mode in ([modes] if isinstance(modes, str) else modes)]
        self.pools_prompt = config.get("include_prompt", True)
        self._steps = [STEPS[kind](folder, directory) for kind, directory in rest[1:]]

    def pool(self, arrays: Any, tokens: Any, counted: Any) -> Any:
        if tokens.ndim == 2:  # Some graphs pool by themselves.
            return tokens
        return arrays.concatenate([one(arrays, tokens, counted) for one in self._poolings], 1)

    def finish(self, rows: Array) -> Array:
        for step in self._steps:
            rows = step(rows)
        return rows
