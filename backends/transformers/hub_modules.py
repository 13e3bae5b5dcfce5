"""The usual modules after an ONNX graph, in numpy: pooling, dense layers and normalising."""

import math
from collections.abc import Callable

import numpy as np
from hub_engine import Array
from hub_folder import Folder

from triton_backend.batches import Tensors
from triton_backend.config import ConfigError

Step = Callable[[Array], Array]

WEIGHTS = ("model.safetensors", "pytorch_model.bin")


def _weighted(tokens: Array, weights: Array) -> Array:
    return np.asarray(np.einsum("bt,btd->bd", weights, tokens) / weights.sum(1)[:, None])


# Each takes a bucket's hidden states, and a mask with a 1 for each token that counts.
POOLINGS: dict[str, Callable[[Array, Array], Array]] = {
    "cls": lambda tokens, mask: _weighted(tokens, mask * (mask.cumsum(1) == 1)),
    "max": lambda tokens, mask: np.where(mask[..., None] > 0, tokens, -math.inf).max(1),
    "mean": _weighted,
    "mean_sqrt_len_tokens": lambda tokens, mask: (
        _weighted(tokens, mask) * mask.sum(1)[:, None] ** 0.5
    ),
    "weightedmean": lambda tokens, mask: _weighted(tokens, mask * np.ones_like(mask).cumsum(1)),
    "lasttoken": lambda tokens, mask: _weighted(
        tokens, mask * (mask.cumsum(1) == mask.sum(1)[:, None])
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
    from safetensors.numpy import load_file

    if not (file := folder.path / directory / WEIGHTS[0]).exists():
        raise ConfigError(f"{file} is missing. Add it.")
    return dict(load_file(file))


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
    """What follows the transformer in modules.json."""

    def __init__(self, folder: Folder, is_finished: bool) -> None:
        """`is_finished` says that the graph has the modules inside it."""
        rest = folder.modules
        config = folder.read(f"{rest[0][1]}/config.json") if rest else {}
        if rest and (rest[0][0] != "Pooling" or any(kind not in STEPS for kind, _ in rest[1:])):
            cause = f"modules.json has {[kind for kind, _ in rest]}, which need PyTorch."
            raise ConfigError(f"{cause} Add it again with --engine torch.")
        switched = zip(SWITCHES, POOLINGS, strict=True)
        older = [mode for switch, mode in switched if config.get(f"pooling_mode_{switch}")]
        modes = config.get("pooling_mode") or older or ("mean" if rest else folder.default_pooling)
        self._poolings = [POOLINGS[mode] for mode in ([modes] if isinstance(modes, str) else modes)]
        self.pools_prompt = config.get("include_prompt", True)
        # Normalising twice does no harm, and some exports leave it out.
        steps = [step for step in rest[1:] if not is_finished or step[0] == "Normalize"]
        self._steps = [STEPS[kind](folder, directory) for kind, directory in steps]

    def pool(self, tokens: Array, mask: Array) -> Array:
        if tokens.ndim == 2:  # Some graphs pool by themselves.
            return tokens
        return np.concatenate([pooling(tokens, mask) for pooling in self._poolings], 1)

    def finish(self, rows: Array) -> Array:
        for step in self._steps:
            rows = step(rows)
        return rows
