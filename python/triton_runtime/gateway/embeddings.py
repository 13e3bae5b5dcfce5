"""Embeddings from a Hub model, an LLM's engine, or any model that takes text and gives a vector."""

import array
import asyncio
import base64
import json
import math
from collections.abc import Sequence
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from triton_runtime.base.tasks import EMBEDDING
from triton_runtime.base.text import Json
from triton_runtime.gateway import exchange
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.gateway.failures import ApiError, ended_early, refuse
from triton_runtime.gateway.hub_models import ask_counting, json_response, rows_of
from triton_runtime.gateway.requests import Embedding, read
from triton_runtime.gateway.tokens import count_tokens, decoded, require_framed
from triton_runtime.gateway.upstream import Call

Vector = Sequence[float]

ENGINE_BATCH = 64
MASK = "attention_mask"
# Limits under this are rare, so short texts are spared being tokenised again.
LEAST_LIMIT = 64


async def _rows(
    catalog: Catalog, model: Served, texts: Sequence[str], output: str
) -> list[Sequence[Any]]:
    """Of one output of a model whose only input is text."""
    (text,) = (tensor for tensor in model.config.input if not tensor.optional)
    size, rows = model.config.max_batch_size or 1, []
    for batch in (texts[start : start + size] for start in range(0, len(texts), size)):
        shape = [len(batch)] * bool(model.config.max_batch_size) + [1] * len(text.dims)
        call = Call(model.name, {text.name: batch}, shape, [output])
        rows += rows_of((await catalog.upstream.infer(call))[output], len(batch))
    return rows


async def _note_truncated(
    catalog: Catalog, model: Served, texts: Sequence[str], counts: Sequence[int]
) -> None:
    """Tell how many of the texts have more tokens than an ensemble ran."""
    if (most := max(counts)) < LEAST_LIMIT:
        return
    longest = [text for text, count in zip(texts, counts, strict=True) if count == most]
    whole = await asyncio.to_thread(count_tokens, await catalog.tokenizer_directory(model), longest)
    exchange.current().truncated(sum(count > most for count in whole))


async def _tokens_run(catalog: Catalog, model: Served, texts: Sequence[str], name: str) -> int:
    """Only an ensemble's own tokenizer knows where it cuts the input that has this name."""
    for step in model.config.ensemble_scheduling.step:
        if MASK in step.output_map and list(step.input_map.values()) == [name]:
            masks = await _rows(catalog, await catalog.described(step.model_name), texts, MASK)
            counts = [int(sum(mask)) for mask in masks]
            await _note_truncated(catalog, model, texts, counts)
            return sum(counts)
    directory = await catalog.tokenizer_directory(model)
    return sum(await asyncio.to_thread(count_tokens, directory, texts))


async def _from_engine(
    catalog: Catalog, model: Served, text: Any, dimensions: int | None
) -> tuple[Vector, int]:
    pooling = {"dimensions": [dimensions]} if dimensions else {}
    inputs: Json = {
        "text_input": "",
        "embedding_request": json.dumps({"input": text, "pooling_params": pooling}),
        "return_num_input_tokens": True,
    }
    replies = [reply async for reply in catalog.upstream.stream(model.name, inputs)]
    if not replies:
        raise ended_early()
    return json.loads(replies[0]["text_output"][0]), replies[0]["num_input_tokens"][0]


def _encoded(vector: Vector, form: str) -> Vector | str:
    if form == "float":
        return list(vector)
    return base64.b64encode(array.array("f", vector)).decode()


async def _by_engine(
    catalog: Catalog, model: Served, items: Sequence[Any], size: int | None
) -> tuple[list[Vector], int]:
    results: list[tuple[Vector, int]] = []
    for start in range(0, len(items), ENGINE_BATCH):
        batch = items[start : start + ENGINE_BATCH]
        calls = (_from_engine(catalog, model, item, size) for item in batch)
        results += await asyncio.gather(*calls)
    return [vector for vector, _ in results], sum(count for _, count in results)


async def _by_tensors(
    catalog: Catalog, model: Served, items: Sequence[Any]
) -> tuple[list[Vector], int]:
    if model.embedding_tensors is None:
        raise refuse("model", f"{model.name} does not take one text and give a vector.")
    text, vector = model.embedding_tensors
    if isinstance(items[0], list):
        items = await asyncio.to_thread(decoded, await catalog.tokenizer_directory(model), items)
    vectors, tokens = await asyncio.gather(
        _rows(catalog, model, items, vector.name), _tokens_run(catalog, model, items, text.name)
    )
    return vectors, tokens


async def _by_other_backend(
    catalog: Catalog, model: Served, items: Sequence[Any], options: Json
) -> tuple[list[Vector], int]:
    """Embed with vLLM, or with a model that has tensors of its own."""
    given = {name: value for name, value in options.items() if value}
    size, are_own_tokens = given.pop("dimensions", None), given.pop("own_tokens", False)
    may_truncate = options.get("truncate", options.get("truncation")) is not False
    if stray := given.keys() - {"truncate", "truncation"}:
        raise refuse(min(stray), f"{model.name} is not from the Hub, and cannot take it.")
    if isinstance(items[0], list) and not are_own_tokens:
        await asyncio.to_thread(require_framed, await catalog.tokenizer_directory(model), items)
    if model.is_llm:
        vectors, tokens = await _by_engine(catalog, model, items, size)
    else:
        vectors, tokens = await _by_tensors(catalog, model, items)
    exchange.current().used(tokens)
    if exchange.current().truncated_inputs and not may_truncate:
        raise refuse("input", "a text is over this model's limit. Shorten it, or allow truncate.")
    if not all(math.isfinite(sum(vector)) for vector in vectors):
        raise ApiError(500, f"the model {model.name} gave NaN or infinity for this input.")
    if size not in (None, len(vectors[0])):
        raise refuse("dimensions", f"{model.name} gives only {len(vectors[0])}.")
    if size and options.get("normalize") is not False:
        vectors = list(map(_unit, vectors))
    return vectors, tokens


def _unit(vector: Vector) -> Vector:
    length = math.hypot(*vector) or 1
    return [value / length for value in vector]


async def vectors_of(
    catalog: Catalog, model: Served, items: Sequence[Any], options: Json, role: str | None
) -> tuple[list[Vector], int]:
    """Embed texts or token arrays. Also returns the number of tokens that were run."""
    if role:
        if options.get("input_type", role) != role:
            raise refuse("input_type", f"the model's name says {role}. Give only one of them.")
        options = options | {"input_type": role}
    if not model.hub_task:
        return await _by_other_backend(catalog, model, items, options)
    model.require(EMBEDDING)
    if isinstance(items[0], list):
        items, options = list(map(json.dumps, items)), options | {"token_arrays": True}
    return await ask_counting(catalog, model, {"text": items}, "embedding", options)


async def embed(catalog: Catalog, request: Request) -> Response:
    body = await read(Embedding, request)
    items = body.items
    model, role = await catalog.find_with_role(body.model)
    vectors, tokens = await vectors_of(catalog, model, items, body.options, role)
    encoded = (_encoded(vector, body.encoding_format) for vector in vectors)
    data = [{"object": "embedding", "index": i, "embedding": one} for i, one in enumerate(encoded)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return json_response({"object": "list", "data": data, "model": model.name, "usage": usage})
