"""Pieces in the shapes of OpenAI's replies, whole or as server-sent events."""

import json
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from starlette.responses import Response, StreamingResponse

from triton_runtime.base.text import Json
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.generation import Piece, Run, Token
from triton_runtime.gateway.requests import Chat, Tool
from triton_runtime.gateway.tools import CallFinder

COMPACT = json.JSONEncoder(separators=(",", ":"))


class TextShape:
    prefix = "cmpl"

    def __init__(self, run: Run, echoes: bool) -> None:
        self._run, self._echoes = run, echoes
        self._offsets: dict[int, int] = {}

    def kind(self, is_stream: bool) -> str:
        return "text_completion"

    def opening(self) -> None:
        return None

    def choice(self, piece: Piece, is_stream: bool) -> Json:
        prompt = self._run.prompts[piece.index // self._run.request.n].text
        echo = prompt if self._echoes and piece.index not in self._offsets else ""
        offsets = [self._offsets.get(piece.index, len(prompt))]
        for token in piece.tokens:
            offsets.append(offsets[-1] + len(token.text))
        self._offsets[piece.index] = offsets.pop()
        logprobs = {
            "tokens": [token.text for token in piece.tokens],
            "token_logprobs": [token.logprob for token in piece.tokens],
            "top_logprobs": [
                {one.text: one.logprob for one in (*token.alternatives, token)}
                for token in piece.tokens
            ],
            "text_offset": offsets,
        }
        return {
            "text": echo + piece.text,
            "logprobs": None if self._run.logprobs is None else logprobs,
            "finish_reason": piece.finish_reason,
        }


def _described(token: Token) -> Json:
    return {
        "token": token.text,
        "logprob": token.logprob,
        "bytes": list(token.text.encode(errors="replace")),
    }


class ChatShape:
    prefix = "chatcmpl"

    def __init__(self, chat: Chat, tools: Sequence[Tool]) -> None:
        self._chat, self._has_tools = chat, bool(tools)
        most = None if chat.parallel_tool_calls else 1
        self._finders: dict[int, CallFinder] = defaultdict(lambda: CallFinder(tools, most))

    def kind(self, is_stream: bool) -> str:
        return "chat.completion.chunk" if is_stream else "chat.completion"

    def opening(self) -> Json:
        """In a chunk of its own, since OpenAI's client counts a first chunk's logprobs twice."""
        return {"delta": {"role": "assistant", "content": ""}, "finish_reason": None}

    def choice(self, piece: Piece, is_stream: bool) -> Json:
        message: Json = {} if is_stream else {"role": "assistant"}
        finder, text, reason = self._finders[piece.index], piece.text, piece.finish_reason
        calls: list[Json] = []
        if self._has_tools:
            text = finder.feed(text)
            if reason:
                rest, calls = finder.finish()
                text += rest
        message["content"] = None if calls and not text.strip() else text
        if calls:
            numbered = [{"index": number, **call} for number, call in enumerate(calls)]
            message["tool_calls"] = numbered if is_stream else calls
        described = [
            _described(token) | {"top_logprobs": list(map(_described, token.alternatives))}
            for token in piece.tokens
        ]
        return {
            "delta" if is_stream else "message": message,
            "logprobs": {"content": described} if self._chat.logprobs else None,
            "finish_reason": "tool_calls" if calls and reason == "stop" else reason,
        }


def event(body: Json) -> str:
    return f"data: {COMPACT.encode(body)}\n\n"


def event_stream(events: AsyncIterator[str]) -> Response:
    unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(events, headers=unbuffered, media_type="text/event-stream")


async def respond(run: Run, shape: TextShape | ChatShape) -> Response:
    is_stream, pieces = run.request.stream, run.pieces()
    head = {
        "id": f"{shape.prefix}-{secrets.token_hex(12)}",
        "object": shape.kind(is_stream),
        "created": int(time.time()),
        "model": run.model.name,
    }

    def choice(piece: Piece) -> Json:
        return {"index": piece.index, **shape.choice(piece, is_stream)}

    if not is_stream:
        choices = sorted([choice(piece) async for piece in pieces], key=lambda one: one["index"])
        whole = json.dumps({**head, "choices": choices, "usage": run.usage})
        return Response(whole, media_type="application/json")

    # Before the headers, so that a refusal still gets its status.
    first = await anext(pieces)

    async def events() -> AsyncIterator[str]:
        try:
            if opening := shape.opening():
                for index in range(run.count):
                    yield event({**head, "choices": [{"index": index, **opening}]})
            yield event({**head, "choices": [choice(first)]})
            async for piece in pieces:
                yield event({**head, "choices": [choice(piece)]})
            if run.request.stream_options and run.request.stream_options.include_usage:
                yield event({**head, "choices": [], "usage": run.usage})
        except ApiError as error:
            yield event(error.body)
        yield "data: [DONE]\n\n"

    return event_stream(events())
