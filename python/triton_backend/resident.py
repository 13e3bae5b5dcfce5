"""Tensors that stay on the GPU between the steps of an ensemble."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from triton_backend.config import Config, Parameters, data_types, states

PARAMETER = "FORCE_CPU_ONLY_INPUT_TENSORS"

RunResident = Callable[[Sequence[str], Mapping[str, Any]], Sequence[Any]]
"""Takes DLPack tensors on either device, and gives the named outputs as the same on the GPU."""


def is_wanted(config: Config) -> bool:
    """Triton reads the parameter too. Without it, Triton copies every input to the CPU."""
    return Parameters.of(config).get(PARAMETER) == "no"


def obstacle(config: Config, reshapes: bool) -> str | None:
    """What the model has that only arrays on the CPU can do."""
    types = data_types(config, "input") | data_types(config, "output")
    found = {
        "strings": "TYPE_STRING" in types.values(),
        "ragged inputs": any(declared["allow_ragged_batch"] for declared in config["input"]),
        "batch inputs or outputs": config["batch_input"] or config["batch_output"],
        "implicit state": states(config),
        "scalars": reshapes,
    }
    return next(filter(found.get, found), None)
