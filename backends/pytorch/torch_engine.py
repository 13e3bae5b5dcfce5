"""From a PyTorch model and its config to an engine."""

from collections.abc import Sequence
from typing import Any

from torch_files import load_program
from torch_names import input_binder, pick_outputs
from torch_options import Options
from torch_tensors import from_torch, to_torch

from triton_backend.batches import Engine, Tensors
from triton_backend.config import data_types, tensors_of
from triton_backend.instance import Instance


def load_engine(instance: Instance) -> Engine:
    config, options = instance.config, Options.apply(instance)
    program = load_program(instance, options)
    bind, types = input_binder(config, program), data_types(config, "input")
    outputs = {declared["name"]: declared for declared in tensors_of(config, "output")}

    def run(names: Sequence[str], feed: Tensors) -> list[Any]:
        with options.running():
            inputs = {n: to_torch(a, types.get(n), program.device) for n, a in feed.items()}
            arguments, keywords = bind(inputs)
            results = pick_outputs(program.call(*arguments, **keywords), list(outputs), names)
            return [from_torch(results[name], outputs[name], config) for name in names]

    return Engine(run)
