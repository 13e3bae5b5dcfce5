"""A language model's answer in the form of Hugging Face's text generation."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from typing import Any

from starlette.responses import Response

from triton_runtime.base.text import Json
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.gateway.failures import ApiError, refuse
from triton_runtime.gateway.generation import Piece, Prompt, Run, structure_of
from triton_runtime.gateway.replies import event, event_stream
from triton_runtime.gateway.requests import Completion, validated
from triton_runtime.gateway.tokens import count_tokens

RENAMED = {"max_new_tokens": "max_tokens", "return_full_text": "echo"}
SAMPLING = ("temperature", "top_k", "top_p")
REASONS = {"length": "length", "stop": "eos_token"}
# Fields of OpenAI's completions that this form has no place for, and the value that asks nothing.
ONLY_IN_COMPLETIONS = {"n": 1, "best_of": 1, "logprobs": None, "prompt": None}


def _completion(model: str, prompt: Any, parameters: Json) -> Completion:
    """Return the same request as a completion, which is greedy unless it asks for sampling."""
    for name, neutral in ONLY_IN_COMPLETIONS.items():
        if parameters.get(name, neutral) != neutral:
            raise refuse(name, "this route does not support it. Remove it, or use /v1/completions.")
    fields = {RENAMED.get(name, name): value for name, value in parameters.items() if value != []}
    samples = fields.pop("do_sample", False) or any(name in fields for name in SAMPLING)
    fields.pop("details", None)  # They are always there.
    fields.pop("truncate", None)  # See _require_uncut.
    usual = {} if samples else {"temperature": 0}
    return validated(Completion, usual | fields | {"model": model, "prompt": prompt})


async def _require_uncut(
    catalog: Catalog, model: Served, prompts: Sequence[str], truncate: object
) -> None:
    """Refuse a `truncate` that is a number of tokens, unless every prompt is within it."""
    if truncate is None or isinstance(truncate, bool):
        return  # The engine refuses a prompt that is too long for the model.
    counts = await asyncio.to_thread(
        count_tokens, await catalog.tokenizer_directory(model), prompts
    )
    if not (isinstance(truncate, int) and counts and max(counts) <= truncate):
        raise refuse("truncate", "this server never cuts a prompt. Remove it, or shorten that.")


async def continue_text(catalog: Catalog, model: Served, prompt: Any, parameters: Json) -> Response:
    body = _completion(model.name, prompt, parameters)
    prompts = [body.prompt] if isinstance(body.prompt, str) else body.prompt
    await _require_uncut(catalog, model, prompts, parameters.get("truncate"))
    run = Run(
        catalog.upstream,
        model,
        body,
        list(map(Prompt, prompts)),
        body.max_tokens or 1,
        logprobs=None,
        structure=structure_of(body),
    )
    texts = [text if body.echo else "" for text in prompts]

    def outcome(piece: Piece) -> Json:
        texts[piece.index] += piece.text
        if piece.finish_reason is None:
            return {"generated_text": None, "details": None}
        details = {"finish_reason": REASONS[piece.finish_reason], "prefill": [], "tokens": []}
        counts = {"generated_tokens": run.usage["completion_tokens"], "seed": body.seed}
        return {"generated_text": texts[piece.index], "details": details | counts}

    pieces = run.pieces()
    if not body.stream:
        whole = {piece.index: outcome(piece) async for piece in pieces}
        listed = [whole[index] for index in sorted(whole)]
        return Response(json.dumps(listed), media_type="application/json")

    def told(piece: Piece) -> str:
        token = {"id": 0, "text": piece.text, "logprob": None, "special": False}
        return event({"index": piece.index, "token": token, **outcome(piece)})

    first = await anext(pieces)  # Before the headers, so that a refusal still gets its status.

    async def events() -> AsyncIterator[str]:
        yield told(first)
        try:
            async for piece in pieces:
                yield told(piece)
        except ApiError as error:
            yield event({"error": str(error)})

    return event_stream(events())
