"""Letting requests of different shapes into one batch, where they can run side by side.

Triton does that only for inputs that are ragged. NVIDIA's backend refuses those unless the graph
takes them flat, so the mark is added as the config is completed, and is never in its file.
"""

from typing import Any

from onnx_signature import Signature

from triton_backend.config import Config, Parameters


def _variable_inputs(config: Config) -> list[dict[str, Any]]:
    """Of a config that leaves it to us which requests share a run."""
    is_ours = "dynamic_batching" in config and Parameters.of(config).is_on("check_joined_runs")
    if not is_ours or config["batch_input"] or config["batch_output"]:
        return []
    return [declared for declared in config["input"] if -1 in declared["dims"]]


def mark_for_triton(config: Config) -> None:
    for declared in _variable_inputs(config):
        declared["allow_ragged_batch"] = True


def unmark(config: Config, graph: Signature) -> None:
    """Such an input keeps its shape, unless the graph takes it flat."""
    for declared in _variable_inputs(config):
        found = graph.inputs.get(declared["name"])
        declared["allow_ragged_batch"] &= bool(found and found.shape == [-1])
