"""Asking a model whose kind we learn from its tensors."""

import json
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.base.walk import with_steps
from triton_runtime.client.http import Client, Refused, model_route
from triton_runtime.client.tensors import flat

LLM_INPUTS = {"text_input", "sampling_parameters"}
SAMPLE_TEXT = "The capital of France is"
SAMPLE_TOKENS = 16
MAX_SAMPLE_ELEMENTS = 2**20


def _shape_of(value: Any) -> list[int]:
    return [len(value), *(_shape_of(value[0]) if value else ())] if isinstance(value, list) else []


def _sequence_id_type(client: Client, name: str) -> type | None:
    """None unless the model, or one of its steps, takes its requests in sequences."""
    configs: dict[str, Json] = {}

    def steps_of(model: str) -> Iterator[str]:
        with suppress(Refused):  # The config may be restricted, and the model still answer.
            configs[model] = client.call(model_route(model, "config"))
            steps = configs[model].get("ensemble_scheduling", {}).get("step", ())
            yield from (step["model_name"] for step in steps)

    with_steps([name], steps_of)
    batchers = [one["sequence_batching"] for one in configs.values() if "sequence_batching" in one]
    tensors = (tensor for batcher in batchers for tensor in batcher.get("control_input", ()))
    types = {control.get("data_type") for tensor in tensors for control in tensor["control"]}
    return (str if "TYPE_STRING" in types else int) if batchers else None


def made_up_request(tensors: Sequence[Json], any_size: int = 1) -> Json | None:
    """Zeros for a model's inputs, which nothing says are valid. None if they would be too many."""
    inputs = []
    for tensor in tensors:
        # The first may be a batch, which has a limit.
        sizes = enumerate(tensor["shape"])
        shape = [size if size >= 0 else any_size if axis else 1 for axis, size in sizes]
        if math.prod(shape) > MAX_SAMPLE_ELEMENTS:
            return None
        element = {"BYTES": "hello", "BOOL": False}.get(tensor["datatype"], 0)
        inputs.append({**tensor, "shape": shape, "data": [element] * math.prod(shape)})
    return {"inputs": inputs}


@dataclass(frozen=True)
class ModelClient:
    client: Client
    name: str
    inputs: Sequence[Json]
    sequence_id_type: type | None = None

    @classmethod
    def find(cls, client: Client, name: str) -> "ModelClient":
        return cls(
            client, name, client.call(model_route(name))["inputs"], _sequence_id_type(client, name)
        )

    def ask(self, request: Json) -> dict[str, Json]:
        """A request that is in no sequence becomes one of its own, if the model needs that."""
        parameters = request.get("parameters", {})
        if self.sequence_id_type and "sequence_id" not in parameters:
            identity = self.sequence_id_type(random.randrange(2**30, 2**31))
            alone = {"sequence_id": identity, "sequence_start": True, "sequence_end": True}
            request = request | {"parameters": parameters | alone}
        return self.client.infer(self.name, request)

    @property
    def generates(self) -> bool:
        return LLM_INPUTS.issubset({tensor["name"] for tensor in self.inputs})

    def generate(self, text: str, max_tokens: int) -> Iterator[str]:
        sampling = json.dumps({"max_tokens": max_tokens, "temperature": 0})
        body = {"text_input": text, "stream": True, "sampling_parameters": sampling}
        for event in self.client.events(model_route(self.name, "generate_stream"), body):
            yield event.get("text_output", "")

    def request_for(self, text: str) -> Json:
        """From text if the model takes it, or else from JSON: one array, or one for each input."""
        tensors = {tensor["name"]: tensor for tensor in self.inputs}
        given: Any = text
        if [tensor["datatype"] for tensor in self.inputs] != ["BYTES"]:
            with suppress(ValueError):
                given = json.loads(text)
            if isinstance(given, dict) and "inputs" in given:
                return given
        if not isinstance(given, dict) and len(tensors) == 1:
            given = dict.fromkeys(tensors, given)
        takes_text = "BYTES" in {tensor["datatype"] for tensor in self.inputs}
        is_named = isinstance(given, dict) and given.keys() <= tensors.keys()
        if not is_named or (text in given.values() and not takes_text):
            wanted = ", ".join(f'"{t["name"]}": {t["datatype"]} {t["shape"]}' for t in self.inputs)
            raise Error(f"{self.name} takes tensors. Give JSON arrays for {{{wanted}}}.")
        inputs = []
        for name, value in given.items():
            shape = _shape_of(value)
            padding = [1] * (len(tensors[name]["shape"]) - len(shape))
            inputs.append({**tensors[name], "shape": padding + shape, "data": flat(value)})
        return {"inputs": inputs}

    def try_once(self, text: str | None = None) -> str:
        """A line about its answer to `text`, or to something made up."""
        if self.generates:
            return repr("".join(self.generate(text or SAMPLE_TEXT, SAMPLE_TOKENS)))
        request = self.request_for(text) if text else made_up_request(self.inputs)
        if request is None:
            raise Error(f"the input of {self.name} is too large to make up. Give one with --input.")
        outputs = self.ask(request)
        return ", ".join(f"{name} {output['shape']}" for name, output in outputs.items())
