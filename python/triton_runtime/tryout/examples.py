"""Trying one model, with its `example.json` if it has one."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from triton_runtime.base.errors import Error
from triton_runtime.base.manual import page
from triton_runtime.base.text import Json
from triton_runtime.client.http import Client, model_route
from triton_runtime.client.models import SAMPLE_TEXT, ModelClient, made_up_request
from triton_runtime.client.tensors import cosine, flat
from triton_runtime.repository.example_file import (
    FILE,
    ExampleRanking,
    ExampleRequest,
    has_example,
    read_example,
)
from triton_runtime.repository.model import Model

SHOWN_VALUES = 10


@dataclass(frozen=True)
class Attempt:
    lines: Sequence[str]
    request: Json | None
    """One for the user to send, if there is a short one."""


def _text_request(name: str, rank: int, texts: Sequence[str]) -> Json:
    shape = [len(texts)] + [1] * (rank - 1)
    return {"inputs": [{"name": name, "datatype": "BYTES", "shape": shape, "data": texts}]}


def _rank(client: Client, model: str, example: ExampleRanking) -> Attempt:
    """Embed some sentences, and expect one of them to be closest to the query."""
    query, closest, others = example.query, example.closest, example.others
    text = client.call(model_route(model))["inputs"][0]
    texts = [query, *others, closest]
    request = _text_request(text["name"], len(text["shape"]), texts)
    values = next(iter(client.infer(model, request).values()))["data"]
    width = len(values) // len(texts)
    target, *vectors = (values[start : start + width] for start in range(0, len(values), width))
    scores = [cosine(target, vector) for vector in vectors]
    ranking = sorted(zip(scores, texts[1:], strict=True), key=lambda pair: -pair[0])
    if ranking[0][1] != closest:
        raise Error(f"it ranks {ranking[0][1]!r} first, where {closest!r} belongs.")
    lines = [f'closest to "{query}"', *(f"{score:5.2f}  {sentence}" for score, sentence in ranking)]
    return Attempt(lines, _text_request(text["name"], len(text["shape"]), [query]))


def _same(got: Any, expected: Any) -> bool:
    if isinstance(expected, float) and isinstance(got, int | float):
        return math.isclose(got, expected, rel_tol=1e-4, abs_tol=1e-6)
    return bool(got == expected)


def _brief(values: Sequence[Any]) -> str:
    return str(values) if len(values) <= SHOWN_VALUES else f"{values[:SHOWN_VALUES]}..."


def _compare(client: Client, model: str, example: ExampleRequest) -> Attempt:
    """Send a request, and expect any outputs that the example gives values for."""
    outputs = ModelClient.find(client, model).ask(example.request)
    for name, values in example.expected.items():
        if name not in outputs:
            raise Error(f"it has no output {name!r}. Use {', '.join(outputs)}.")
        got, expected = outputs[name]["data"], flat(values)
        if len(got) != len(expected) or not all(map(_same, got, expected)):
            raise Error(f"its {name} is {_brief(got)}, where {_brief(expected)} belongs.")
    sent = ", ".join(_brief(flat(tensor.data)) for tensor in example.inputs)
    received = ", ".join(_brief(outputs[name]["data"]) for name in example.expected or outputs)
    return Attempt([f"{sent} -> {received}"], example.request)


def if_short(request: Json | None) -> Json | None:
    return request if len(json.dumps(request)) < 500 else None


def _guess(client: Client, model: str) -> Attempt:
    """Send zeros. Nothing says that they are valid, so a refusal is no fault."""
    target = ModelClient.find(client, model)
    if target.generates:
        return Attempt([f"{SAMPLE_TEXT!r} -> {target.try_once()}"], None)
    if (request := made_up_request(target.inputs)) is None:
        return Attempt(["ready; not tried, as its input is large"], None)
    try:
        outputs = target.ask(request)
    except Error as error:
        return Attempt([f"ready, but it refused a made-up request: {error}"], None)
    shapes = ", ".join(f"{name} {output['shape']}" for name, output in outputs.items())
    return Attempt([f"answers a made-up request with {shapes}"], if_short(request))


def try_example(client: Client, model: Model) -> Attempt:
    example = read_example(model.path)
    try:
        if isinstance(example, ExampleRequest):
            return _compare(client, model.name, example)
        return _rank(client, model.name, example)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        path = (model.path / FILE).resolve()
        raise Error(f"{path} is not usable: {error}. See {page('models')}.") from error


def try_model(client: Client, model: Model) -> Attempt:
    if not has_example(model.path):
        return _guess(client, model.name)
    try:
        return try_example(client, model)
    except Error as error:
        raise Error(f"{model.name} failed its example: {error}") from error


def curl_arguments(client: Client, model: str, request: Json | None) -> list[str]:
    """With no request, it asks what the model takes."""
    if request is None:
        return [client.url(model_route(model))]
    url = client.url(model_route(model, "infer"))
    return [url, "-d", json.dumps(request, separators=(",", ":"))]
