"""From a forest and its config to an engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from forest_answers import Answering
from forest_files import load_forest
from treelite import gtil

from triton_backend.batches import BadRequest, Engine, Tensors
from triton_backend.config import Config, ConfigError, Parameters, full_shape
from triton_backend.instance import Instance

INPUT, OUTPUT = "input__0", "output__0"
# These only tune NVIDIA's own engines, and change no answer.
TUNING = (
    *("algo", "blocks_per_sm", "chunk_size", "layout", "storage_type", "threads_per_tree"),
    *("transfer_threshold", "use_experimental_optimizations"),
)
# With fewer walks down a tree than this, waking a second thread costs more than it saves.
WALKS_A_THREAD = 20_000


def _width(config: Config, side: str, name: str) -> int:
    """Of the one tensor on this side, or -1 for any."""
    tensors = config[side]
    if "treeshap_output" in (tensor["name"] for tensor in tensors):
        fix = "Remove it, or use NVIDIA's triton-fil-backend."
        raise ConfigError(f"this backend cannot give the output treeshap_output. {fix}")
    if [(tensor["name"], tensor["data_type"]) for tensor in tensors] != [(name, "TYPE_FP32")]:
        raise ConfigError(f"a forest has one {side}. Name it {name}, and make it TYPE_FP32.")
    shape = full_shape(tensors[0], config)
    return shape[-1] if len(shape) > 1 or side == "input" else 1


def load_engine(instance: Instance) -> Engine:
    config, parameters = instance.config, Parameters.of(instance.config)
    given, wanted = _width(config, "input", INPUT), _width(config, "output", OUTPUT)
    if instance.device is not None:
        fix = "Use KIND_CPU, or NVIDIA's triton-fil-backend."
        instance.give_up_gpu("this backend has no CUDA", fix)
    answering, forest = Answering.of(parameters, wanted), load_forest(instance, parameters)
    cores = parameters.threads("cpu_nthread") or instance.cores
    instance.warn_of_unused(Parameters({n: v for n, v in parameters.items() if n not in TUNING}))
    features, trees = forest.num_feature, forest.num_tree
    is_flat = len(full_shape(config["output"][0], config)) == 1

    def run(_names: Sequence[str], feed: Tensors) -> list[Any]:
        if (count := feed[INPUT].shape[-1]) != features:
            raise BadRequest(f"{INPUT} has {count} features, and the forest takes {features}.")
        rows = feed[INPUT].reshape(-1, features)
        threads = min(1 + len(rows) * trees // WALKS_A_THREAD, cores)
        scores = gtil.predict(forest, rows, nthread=threads).reshape(len(rows), -1)
        answer = answering.from_scores(scores).astype(np.float32, copy=False)
        return [answer.ravel() if is_flat else answer]

    if given not in (-1, features):
        cause = f"{INPUT} has {given} features, and the forest takes {features}."
        raise ConfigError(f"{cause} Use dims: [{features}].")
    (sample,) = run([OUTPUT], {INPUT: np.zeros((1, features), np.float32)})
    if wanted not in (-1, sample.size):
        cause = f"{OUTPUT} has {wanted} values a row, and the forest gives {sample.size}."
        raise ConfigError(f"{cause} Use dims: [{sample.size}], or change predict_proba.")
    return Engine(run)
