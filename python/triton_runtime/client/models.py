"""Asking a model whose kind we learn from its tensors."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.client.http import Client, model_route

LLM_INPUTS = {"text_input", "sampling_parameters"}
SAMPLE_TEXT = "The capital of France is"
SAMPLE_TOKENS = 16
MAX_SAMPLE_ELEMENTS = 2**20


def _shape_of(value: Any) -> list[int]:
    return [len(value), *(_shape_of(value[0]) if value else ())] if isinstance(value, list) else []


def _flat(value: Any) -> list[Any]:
    return [item for part in value for item in _flat(part)] if isinstance(value, list) else [value]


@dataclass(frozen=True)
class ModelClient:
    client: Client
    name: str
    inputs: Sequence[Json]

    @classmethod
    def find(cls, client: Client, name: str) -> "ModelClient":
        return cls(client, name, client.call(model_route(name))["inputs"])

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
            inputs.append({**tensors[name], "shape": padding + shape, "data": _flat(value)})
        return {"inputs": inputs}

    def made_up_request(self) -> Json | None:
        """Zeros, which nothing says are valid. None if they would be too many."""
        inputs = []
        for tensor in self.inputs:
            shape = [abs(size) for size in tensor["shape"]]
            if math.prod(shape) > MAX_SAMPLE_ELEMENTS:
                return None
            element = {"BYTES": "hello", "BOOL": False}.get(tensor["datatype"], 0)
            inputs.append({**tensor, "shape": shape, "data": [element] * math.prod(shape)})
        return {"inputs": inputs}

    def try_once(self, text: str | None = None) -> str:
        """A line about its answer to `text`, or to something made up."""
        if self.generates:
            return repr("".join(self.generate(text or SAMPLE_TEXT, SAMPLE_TOKENS)))
        request = self.request_for(text) if text else self.made_up_request()
        if request is None:
            raise Error(f"the input of {self.name} is too large to make up. Give one with --input.")
        outputs = self.client.infer(self.name, request)
        return ", ".join(f"{name} {output['shape']}" for name, output in outputs.items())
