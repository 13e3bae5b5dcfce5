"""From a PyTorch model and its config to an engine."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch_files import load_program
from torch_names import input_binder, pick_outputs
from torch_options import Options
from torch_tensors import from_torch, require_type, to_torch

from triton_backend.batches import Engine, Tensors
from triton_backend.config import data_types, tensors_of
from triton_backend.instance import Instance


def load_engine(instance: Instance) -> Engine:
    config, options = instance.config, Options.apply(instance)
    program = load_program(instance, options)
    bind, types = input_binder(config, program), data_types(config, "input")
    outputs = {declared["name"]: declared for declared in tensors_of(config, "output")}

    def call(names: Sequence[str], inputs: dict[str, Any]) -> dict[str, Any]:
        arguments, keywords = bind(inputs)
        results = pick_outputs(program.call(*arguments, **keywords), list(outputs), names)
        for name in names:
            require_type(results[name], outputs[name])
        return {name: results[name] for name in names}

    def run(names: Sequence[str], feed: Tensors) -> list[Any]:
        with options.running():
            inputs = {n: to_torch(a, types.get(n), program.device) for n, a in feed.items()}
            return [from_torch(one, outputs[n], config) for n, one in call(names, inputs).items()]

    def run_resident(names: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        with options.running():
            inputs = {
                n: torch.from_dlpack(t.to_dlpack()).to(program.device) for n, t in feed.items()
            }
            results = [torch.atleast_1d(one).contiguous() for one in call(names, inputs).values()]
            torch.cuda.synchronize()  # So that a kernel's fault is this request's.
            return [one.detach() for one in results]

    return Engine(run, run_resident=run_resident if program.device.type == "cuda" else None)
