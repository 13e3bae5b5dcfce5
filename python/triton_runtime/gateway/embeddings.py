"""Embeddings from a Hub model, an LLM's engine, or any model that takes text and gives a vector."""

import array
import asyncio
import base64
import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from triton_runtime.base.files import stamp
from triton_runtime.base.tasks import EMBEDDING
from triton_runtime.base.text import Json, read_object
from triton_runtime.gateway import exchange
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.gateway.failures import ended_early, refuse
from triton_runtime.gateway.hub_models import ask, json_response, rows_of
from triton_runtime.gateway.requests import Embedding, read
from triton_runtime.gateway.upstream import Call

Vector = Sequence[float]

ENGINE_BATCH = 64
MASK = "attention_mask"
OUTPUTS = ("embedding", "tokens")


@lru_cache(maxsize=16)
def _tokenizer(file: Path, _stamp: str) -> Any:
    from tokenizers import Tokenizer

    # Through JSON, because the ways to turn these off differ before and after tokenizers 1.0.
    whole = read_object(file) | {"padding": None, "truncation": None}
    tokenizer: Any = Tokenizer.from_str(json.dumps(whole))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _tokenizer_in(directory: Path | None) -> Any:
    file = directory and directory / "tokenizer.json"
    return _tokenizer(file, stamp(file.stat())) if file and file.is_file() else None


def _count_tokens(directory: Path | None, texts: Sequence[str]) -> int:
    """0 for a model with no tokenizer.json."""
    if (tokenizer := _tokenizer_in(directory)) is None:
        return 0
    valid = [text.encode(errors="replace").decode() for text in texts]
    return sum(len(encoding.ids) for encoding in tokenizer.encode_batch(valid))


def _decoded(directory: Path | None, arrays: Sequence[Any]) -> list[str]:
    """For a model that takes only text."""
    if (tokenizer := _tokenizer_in(directory)) is None:
        raise refuse("input", "this model has no tokenizer.json, so it takes only text.")
    size = tokenizer.get_vocab_size()
    if not all(type(one) is int and 0 <= one < size for ids in arrays for one in ids):
        raise refuse("input", f"a token array must hold numbers from 0 to {size - 1}.")
    return list(map(tokenizer.decode, arrays))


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


async def _tokens_run(catalog: Catalog, model: Served, texts: Sequence[str], name: str) -> int:
    """Only an ensemble's own tokenizer knows where it cuts the input that has this name."""
    for step in model.config.ensemble_scheduling.step:
        if MASK in step.output_map and list(step.input_map.values()) == [name]:
            masks = await _rows(catalog, await catalog.described(step.model_name), texts, MASK)
            return int(sum(map(sum, masks)))
    return await asyncio.to_thread(_count_tokens, await catalog.tokenizer_directory(model), texts)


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
        items = await asyncio.to_thread(_decoded, await catalog.tokenizer_directory(model), items)
    vectors, tokens = await asyncio.gather(
        _rows(catalog, model, items, vector.name), _tokens_run(catalog, model, items, text.name)
    )
    return vectors, tokens


async def vectors_of(
    catalog: Catalog, model: Served, items: Sequence[Any], options: Json
) -> tuple[list[Vector], int]:
    """Of texts or token arrays. Also gives the number of tokens that were run."""
    if model.hub_task:
        model.require(EMBEDDING)
        if isinstance(items[0], list):
            items, options = list(map(json.dumps, items)), options | {"token_arrays": True}
        vectors, counts = await ask(catalog, model, {"text": items}, OUTPUTS, options)
        exchange.current().used(tokens := sum(count for (count,) in counts))
        return vectors, tokens
    size = options.get("dimensions")
    if stray := [name for name in options if options[name] and name != "dimensions"]:
        raise refuse(stray[0], f"{model.name} is not from the Hub, and cannot take it.")
    if model.is_llm:
        vectors, tokens = await _by_engine(catalog, model, items, size)
    else:
        vectors, tokens = await _by_tensors(catalog, model, items)
    exchange.current().used(tokens)
    if size not in (None, len(vectors[0])):
        raise refuse("dimensions", f"{model.name} gives only {len(vectors[0])}.")
    return vectors, tokens


async def embed(catalog: Catalog, request: Request) -> Response:
    body = await read(Embedding, request)
    items, model = body.items, await catalog.find(body.model)
    options = {"dimensions": body.dimensions, "prompt_name": body.prompt_name}
    vectors, tokens = await vectors_of(catalog, model, items, options)
    encoded = (_encoded(vector, body.encoding_format) for vector in vectors)
    data = [{"object": "embedding", "index": i, "embedding": one} for i, one in enumerate(encoded)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return json_response({"object": "list", "data": data, "model": model.name, "usage": usage})
