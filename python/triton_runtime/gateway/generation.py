"""Running every choice of a request on the model, as one stream of pieces."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

from triton_runtime.base.text import Json
from triton_runtime.gateway import exchange
from triton_runtime.gateway.catalog import Served
from triton_runtime.gateway.failures import ApiError, ended_early, refuse
from triton_runtime.gateway.requests import MAX_CHOICES, Sampling, TextRequest
from triton_runtime.gateway.upstream import Inputs, Outputs, Upstream

LEAST_LOGPROB = -9999.0


@dataclass(frozen=True)
class Prompt:
    text: str
    images: Sequence[str] = ()
    """In base64, one for each place that the text has for one."""
    shows_special_tokens: bool = False


@dataclass(frozen=True)
class Token:
    text: str
    logprob: float
    alternatives: Sequence["Token"] = ()


@dataclass(frozen=True)
class Piece:
    index: int
    text: str
    tokens: Sequence[Token]
    """Only when logprobs were asked for."""
    finish_reason: str | None


def _token(place: dict[str, Json], count: int) -> Token:
    """The first in the map is the chosen one, whatever its rank."""

    def plain(entry: Json) -> Token:
        return Token(entry.get("decoded_token") or "", max(entry["logprob"], LEAST_LOGPROB))

    chosen = plain(next(iter(place.values())))
    best = sorted(map(plain, place.values()), key=lambda token: -token.logprob)[:count]
    return Token(chosen.text, chosen.logprob, best)


def structure_of(request: TextRequest) -> Json | None:
    wanted = request.response_format
    if wanted is None or wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return {"json": {"type": "object"}}
    if wanted.json_schema is None:
        raise refuse("response_format", "the type json_schema needs the field json_schema.")
    return {"json": wanted.json_schema.definition}


@dataclass
class Run:
    """Each choice is a request of its own, which every vLLM backend streams alike."""

    upstream: Upstream
    model: Served
    request: TextRequest
    prompts: Sequence[Prompt]
    max_tokens: int
    logprobs: int | None
    structure: Json | None
    _prompt_tokens: dict[int, int] = field(default_factory=dict)
    _completion_tokens: int = 0

    def __post_init__(self) -> None:
        if self.count > MAX_CHOICES:
            raise refuse("n", f"with these prompts it makes over {MAX_CHOICES} choices.")
        if self.request.stream_options and not self.request.stream:
            raise refuse("stream_options", "it needs stream to be true.")

    @property
    def count(self) -> int:
        return len(self.prompts) * self.request.n

    @property
    def usage(self) -> Json:
        given, made = sum(self._prompt_tokens.values()), self._completion_tokens
        return {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}

    def _inputs(self, index: int) -> Inputs:
        prompt, sample = self.prompts[index // self.request.n], index % self.request.n
        sampling = self.request.model_dump(include=set(Sampling.model_fields)) | {
            "max_tokens": self.max_tokens,
            "seed": None if self.request.seed is None else self.request.seed + sample,
            "logprobs": self.logprobs,
            "structured_outputs": self.structure and json.dumps(self.structure),
        }
        if prompt.shows_special_tokens:
            sampling |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
        return {
            "text_input": prompt.text,
            **({"image": prompt.images} if prompt.images else {}),
            "sampling_parameters": json.dumps({k: v for k, v in sampling.items() if v is not None}),
            "stream": True,  # Or Triton would not notice, until the end, that the client has left.
            "exclude_input_in_output": True,
            "return_finish_reason": True,
            "return_logprobs": self.logprobs is not None,
            "return_num_input_tokens": True,
            "return_num_output_tokens": True,
        }

    def _piece(self, index: int, outputs: Outputs) -> Piece:
        made, reason = outputs["num_output_tokens"][0], outputs["finish_reason"][0]
        prompt, given = index // self.request.n, outputs["num_input_tokens"][0]
        exchange.current().used(0 if prompt in self._prompt_tokens else given, made)
        self._prompt_tokens[prompt] = given
        self._completion_tokens += made
        places = json.loads(outputs["logprobs"][0]) if self.logprobs is not None and made else None
        # The last ones, since a backend may repeat those that it has sent.
        tokens = [_token(place, self.logprobs or 0) for place in (places or [])[-made:]]
        if reason not in ("None", "stop", "length"):
            raise ApiError(500, f"The engine ended the request with {reason!r}.")
        return Piece(index, outputs["text_output"][0], tokens, None if reason == "None" else reason)

    async def _choice(self, index: int) -> AsyncIterator[Piece]:
        held: list[Piece] = []
        async for outputs in self.upstream.stream(self.model.name, self._inputs(index)):
            # The last waits for the stream's end, so that its connection can be used again.
            if (piece := self._piece(index, outputs)).finish_reason or not self.request.stream:
                held.append(piece)
            else:
                yield piece
        if not (held and held[-1].finish_reason):
            raise ended_early()
        tokens = [token for piece in held for token in piece.tokens]
        yield Piece(index, "".join(piece.text for piece in held), tokens, held[-1].finish_reason)

    def pieces(self) -> AsyncIterator[Piece]:
        return self._choice(0) if self.count == 1 else self._interleaved()

    async def _interleaved(self) -> AsyncIterator[Piece]:
        arrivals: asyncio.Queue[Piece | Exception] = asyncio.Queue(self.count)

        async def follow(index: int) -> None:
            try:
                async for piece in self._choice(index):
                    await arrivals.put(piece)
            except Exception as error:
                await arrivals.put(error)

        for index in range(self.count):
            exchange.current().cleanup.callback(asyncio.create_task(follow(index)).cancel)
        unfinished = self.count
        while unfinished:
            if isinstance(arrival := await arrivals.get(), Exception):
                raise arrival
            unfinished -= arrival.finish_reason is not None
            yield arrival
