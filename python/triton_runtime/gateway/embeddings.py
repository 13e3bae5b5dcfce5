"""Embeddings from an LLM's engine, or from any model that takes text and gives a vector."""

import asyncio
import base64
import json
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

from triton_runtime.base.files import stamp
from triton_runtime.base.text import Json, read_object
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.gateway.failures import ended_early, refuse
from triton_runtime.gateway.requests import Embedding

Vector = Sequence[float]

ENGINE_BATCH = 64


@lru_cache(maxsize=16)
def _tokenizer(file: Path, _stamp: str) -> Any:
    from tokenizers import Tokenizer

    # Through JSON, because the ways to turn these off differ before and after tokenizers 1.0.
    whole = read_object(file) | {"padding": None, "truncation": None}
    tokenizer: Any = Tokenizer.from_str(json.dumps(whole))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _count_tokens(directory: Path | None, texts: Sequence[str]) -> int:
    """0 for a model with no tokenizer.json."""
    if directory is None or not (file := directory / "tokenizer.json").is_file():
        return 0
    valid = [text.encode(errors="replace").decode() for text in texts]
    encodings = _tokenizer(file, stamp(file.stat())).encode_batch(valid)
    return sum(len(encoding.ids) for encoding in encodings)


async def _from_model(catalog: Catalog, model: Served, texts: Sequence[str]) -> list[Vector]:
    if model.embedding_tensors is None:
        raise refuse("model", f"{model.name} does not take one text and give a vector.")
    text, vector = model.embedding_tensors
    size, vectors = model.config.max_batch_size or 1, []
    for batch in (texts[start : start + size] for start in range(0, len(texts), size)):
        shape = [len(batch)] * bool(model.config.max_batch_size) + [1] * len(text.dims)
        outputs = await catalog.upstream.infer(model.name, {text.name: batch}, shape, vector.name)
        flat = outputs[vector.name]
        width = len(flat) // len(batch)
        vectors += [flat[row * width : (row + 1) * width] for row in range(len(batch))]
    return vectors


async def _from_engine(
    catalog: Catalog, model: Served, text: str, dimensions: int | None, cleanup: ExitStack
) -> tuple[Vector, int]:
    pooling = {"dimensions": [dimensions]} if dimensions else {}
    inputs: Json = {
        "text_input": "",
        "embedding_request": json.dumps({"input": text, "pooling_params": pooling}),
        "return_num_input_tokens": True,
    }
    replies = [reply async for reply in catalog.upstream.stream(model.name, inputs, cleanup)]
    if not replies:
        raise ended_early()
    return json.loads(replies[0]["text_output"][0]), replies[0]["num_input_tokens"][0]


def _encoded(vector: Vector, form: str) -> Vector | str:
    if form == "float":
        return vector
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


async def embed(catalog: Catalog, request: Embedding, cleanup: ExitStack) -> Json:
    model = await catalog.find(request.model)
    texts = [request.input] if isinstance(request.input, str) else request.input
    if model.is_llm:
        results: list[tuple[Vector, int]] = []
        for start in range(0, len(texts), ENGINE_BATCH):
            batch = texts[start : start + ENGINE_BATCH]
            calls = (_from_engine(catalog, model, t, request.dimensions, cleanup) for t in batch)
            results += await asyncio.gather(*calls)
        vectors, tokens = [vector for vector, _ in results], sum(count for _, count in results)
    else:
        vectors, tokenizer = await asyncio.gather(
            _from_model(catalog, model, texts), catalog.tokenizer_directory(model)
        )
        tokens = await asyncio.to_thread(_count_tokens, tokenizer, texts)
    if request.dimensions not in (None, len(vectors[0])):
        raise refuse("dimensions", f"{model.name} gives only {len(vectors[0])}.")
    encoded = (_encoded(vector, request.encoding_format) for vector in vectors)
    data = [{"object": "embedding", "index": i, "embedding": one} for i, one in enumerate(encoded)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": model.name, "usage": usage}
