"""Reranking, as Cohere's API has it."""

import json
import math
import uuid
from collections.abc import Sequence
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from triton_runtime.base.tasks import RERANKING
from triton_runtime.base.text import Json
from triton_runtime.gateway import exchange
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.gateway.failures import refuse
from triton_runtime.gateway.hub_models import ask_counting
from triton_runtime.gateway.requests import Rerank, items_of, read


async def scores_of(
    catalog: Catalog, model: Served, queries: Sequence[str], documents: Sequence[str], options: Json
) -> tuple[list[float], int]:
    """Return the model's score for each pair, and the number of tokens that were run."""
    model.require(RERANKING)
    pairs = {"query": queries, "document": documents}
    scores, tokens = await ask_counting(catalog, model, pairs, "score", options)
    return [row[0] for row in scores], tokens


def _relevance(logit: float) -> float:
    """Return the logit's sigmoid, since Cohere's API promises a score from 0 to 1."""
    odds = math.exp(-abs(logit))  # The other way round, it could overflow.
    return (1 if logit > 0 else odds) / (1 + odds)


def _text_of(document: Any, fields: Sequence[str]) -> str:
    if isinstance(document, str):
        return document
    if missing := [name for name in fields if not isinstance(document.get(name), str)]:
        raise refuse("documents", f"one has no text in {missing[0][:100]!r}. See rank_fields.")
    return "\n".join(document[name] for name in fields)


async def _only_reranker(catalog: Catalog) -> Served:
    found = [model for model in await catalog.loaded() if model.hub_task == RERANKING]
    if len(found) != 1:
        raise refuse("model", f"it is needed, since {len(found)} rerankers are loaded.")
    exchange.current().is_for(found[0].name)
    return found[0]


async def rerank(catalog: Catalog, request: Request) -> Response:
    body = await read(Rerank, request)
    documents = items_of("documents", body.documents, str, dict)
    texts = [_text_of(document, body.rank_fields) for document in documents]
    model = await (catalog.find(body.model) if body.model else _only_reranker(catalog))
    options = body.options | {"raw_scores": True}
    scores, tokens = await scores_of(catalog, model, [body.query] * len(texts), texts, options)
    results = []
    for index in sorted(range(len(scores)), key=lambda index: -scores[index])[: body.top_n]:
        whole = {"text": texts[index]} | (one if isinstance(one := documents[index], dict) else {})
        shown = {"document": whole} if body.return_documents else {}
        results.append({"index": index, "relevance_score": _relevance(scores[index]), **shown})
    head = {"id": str(uuid.uuid4()), "model": model.name, "results": results}
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    reply = head | {"usage": usage, "meta": {"tokens": {"input_tokens": tokens}}}
    return Response(json.dumps(reply), media_type="application/json")
