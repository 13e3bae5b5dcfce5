"""`/models/NAME`: any task, in the form of Hugging Face's inference API."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from triton_runtime.base.tasks import CLASSIFICATION, EMBEDDING, RERANKING, TASKS
from triton_runtime.base.text import Json
from triton_runtime.client.tensors import cosine
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.gateway.continuation import continue_text
from triton_runtime.gateway.embeddings import vectors_of
from triton_runtime.gateway.failures import refuse
from triton_runtime.gateway.hub_models import ask_counting, json_response, results
from triton_runtime.gateway.requests import Unheeded, items_of, json_object
from triton_runtime.gateway.reranking import scores_of

FILES = ("image", "audio", "video")
# These change no answer. `options` is for Hugging Face's own servers, the route names the model,
# and its client reads a vector only as numbers, whatever `encoding_format` it has sent.
IGNORED = ("options", "model", "encoding_format", *Unheeded.model_fields)
GENERATING = ("generate_kwargs", "generation_parameters")
# Clients of Text Embeddings Inference send this with the texts. Our scores keep the texts' order.
RETURN_TEXT = "return_text"
# What is an input in a body that has `query` in the place of `inputs`. The rest are parameters.
FLAT_INPUTS = ("query", "texts", RETURN_TEXT, "table")
# The names that clients give to one text and the others that it is compared with.
COMPARED = (("source_sentence", "sentences"), ("query", "texts"))
PAIR = ("text", "text_pair")


def _pop_object(fields: Json, name: str) -> Json:
    """Remove a field that holds more parameters, and return those."""
    found = fields.pop(name, None) or {}
    if not isinstance(found, dict):
        raise refuse(name, "it is not an object. Send the parameters by name.")
    return found


def _merged(*groups: Json) -> Json:
    """Return the parameters of all groups, but for nulls. Two values for one name are refused."""
    merged: Json = {}
    for group in groups:
        for name, value in group.items():
            if value is None or name in IGNORED:
                continue
            if name in merged and merged[name] != value:
                raise refuse(name[:100], "it is given twice, with different values. Send one.")
            merged[name] = value
    return merged


def _require_only(item: Json, *known: str) -> None:
    """Refuse an object in `inputs` that has a field which nothing would read."""
    for name, value in item.items():
        if value is not None and name not in known:
            cause = f"{name[:100]!r} is not {known[0]} or {known[1]}."
            raise refuse("inputs", f'{cause} Remove it, or move it to "parameters".')


@dataclass(frozen=True)
class Payload:
    inputs: Any
    parameters: Json

    @classmethod
    def of(cls, body: bytes, takes: str) -> "Payload":
        """Split a body into inputs and parameters. The model refuses a parameter that it lacks."""
        # A file may be the whole body, and no file that we read starts with a brace.
        if takes in FILES and not body.lstrip().startswith(b"{"):
            return cls(body, {})
        fields = json_object(body)
        inputs = fields.pop("inputs", None)
        if inputs is None and "query" in fields:
            inputs = {name: fields.pop(name) for name in FLAT_INPUTS if name in fields}
        if inputs is None:
            raise refuse("inputs", 'send {"inputs": ...}, with any parameters in an object.')
        nested = _pop_object(fields, "parameters")
        generating = [_pop_object(one, name) for one in (fields, nested) for name in GENERATING]
        return cls(inputs, _merged(fields, nested, *generating))

    def compared(self) -> tuple[str, list[str]] | None:
        """Return one text and those that it is compared with, if the inputs have that form."""
        for one, others in COMPARED if isinstance(self.inputs, dict) else ():
            if one in self.inputs:
                if others not in self.inputs:
                    raise refuse(others, f"it is missing. Send the texts to compare with {one}.")
                _require_only(self.inputs, one, others, RETURN_TEXT)
                (text,) = items_of(one, [self.inputs[one]], str)
                return text, items_of(others, self.inputs[others], str)
        return None

    def pairs(self) -> dict[str, list[str]]:
        """Return texts, or objects with text and text_pair, as columns."""
        items = items_of("inputs", self.inputs, str, dict)
        if all(isinstance(item, str) for item in items):
            return {"text": items}
        objects = [item if isinstance(item, dict) else {} for item in items]
        columns = {name: items_of(name, [one.get(name) for one in objects], str) for name in PAIR}
        for one in objects:
            _require_only(one, *PAIR)
        return columns

    def shaped(self, answers: Sequence[Any]) -> Any:
        """A list for a list, and one for one."""
        return answers if isinstance(self.inputs, list) else answers[0]


async def _embed(catalog: Catalog, model: Served, payload: Payload, role: str | None) -> Any:
    compared = payload.compared()
    texts = [compared[0], *compared[1]] if compared else items_of("inputs", payload.inputs, str)
    vectors, _ = await vectors_of(catalog, model, texts, payload.parameters, role)
    if compared:
        return [cosine(vectors[0], one) for one in vectors[1:]]
    return payload.shaped(list(map(list, vectors)))


async def _rerank(catalog: Catalog, model: Served, payload: Payload) -> Any:
    options = payload.parameters
    if compared := payload.compared():
        query, texts = compared
        return (await scores_of(catalog, model, [query] * len(texts), texts, options))[0]
    if len(columns := payload.pairs()) < 2:
        raise refuse("inputs", "a reranker takes query and texts, or text and text_pair.")
    scores, _ = await scores_of(catalog, model, columns["text"], columns["text_pair"], options)
    return [[{"label": "LABEL_0", "score": score}] for score in scores]


async def _by_pipeline(catalog: Catalog, model: Served, task: str, payload: Payload) -> Any:
    takes, given = TASKS[task].takes, payload.inputs
    if isinstance(given, bytes):
        items: list[Any] = [given]
    elif takes == "json":
        items = list(map(json.dumps, items_of("inputs", given, dict)))
    else:
        items = items_of("inputs", given, str)
    found = await results(catalog, model, {takes: items}, payload.parameters)
    if task == "zero-shot-classification":
        ranked = (zip(one["labels"], one["scores"], strict=True) for one in found)
        found = [[{"label": label, "score": score} for label, score in one] for one in ranked]
    return payload.shaped(found)


async def infer(catalog: Catalog, default_max_tokens: int, request: Request) -> Response:
    name, _, _ = request.path_params["model"].partition("/pipeline/")
    model, role = await catalog.find_with_role(name)
    task = model.hub_task or catalog.task_of(model)
    if role and task != EMBEDDING:
        raise refuse("model", f":{role} is for embedding models. Ask for {model.name} alone.")
    if not (model.hub_task or task == EMBEDDING or model.is_llm):
        raise refuse("model", f"{model.name} has tensors of its own. Use /v2/models/{model.name}.")
    body = await request.body()
    if model.is_llm and task != EMBEDDING:
        payload = Payload.of(body, "text")
        given = {"max_new_tokens": default_max_tokens, **payload.parameters}
        return await continue_text(catalog, model, payload.inputs, given)
    assert task
    payload = Payload.of(body, TASKS[task].takes)
    if task == EMBEDDING:
        return json_response(await _embed(catalog, model, payload, role))
    if task == RERANKING:
        return json_response(await _rerank(catalog, model, payload))
    if task == CLASSIFICATION:
        rows, _ = await ask_counting(catalog, model, payload.pairs(), "result", payload.parameters)
        found = [json.loads(text) for (text,) in rows]
    else:
        found = await _by_pipeline(catalog, model, task, payload)
    if task == "text-to-audio" and isinstance(found, dict):
        return Response(base64.b64decode(found["audio"]), media_type="audio/wav")
    return Response(json.dumps(found), media_type="application/json")
