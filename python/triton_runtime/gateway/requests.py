"""The bodies that we take. A field that is not here is refused, and null is the same as absent."""

import json
import re
from itertools import islice
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from starlette.requests import Request

from triton_runtime.base.text import Json
from triton_runtime.gateway.failures import ApiError, refuse

MAX_CHOICES = 128
MAX_TEXTS = 2048
MAX_CHUNKS = 10_000
TRUNCATION_FIELDS = ("truncate", "truncation", "truncation_direction")
MOST_FIELDS = 64
DATA_URL = re.compile(r"data:image/[\w.+-]{1,40};base64,", re.I)
KINDS: dict[type, str] = {str: "texts", list: "arrays", dict: "objects"}

Penalty = Annotated[float, Field(ge=-2, le=2)]
Tokens = Annotated[int, Field(ge=1, lt=2**31)]
Alternatives = Annotated[int, Field(ge=0, le=20)]
Text = Annotated[str, Field(min_length=1)]
Item = TypeVar("Item")
# A fault takes a kilobyte to describe, and a body may hold a million.
Many = Annotated[list[Item], Field(fail_fast=True)]
Bias = Annotated[float, Field(ge=-100, le=100)]


class Fields(BaseModel):
    # Each is built at its first use, so that a start pays for none.
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, populate_by_name=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Of the fields that we don't know, a few are enough to refuse it."""
        if not isinstance(given, dict):
            return given
        present = {k: v for k, v in given.items() if v is not None}
        if len(present) <= MOST_FIELDS:
            return present
        own = (name for name in present if name in cls.model_fields)
        return {name: present[name] for name in (*islice(present, MOST_FIELDS), *own)}


class Sampling(Fields):
    """These go to the engine as they are."""

    temperature: Annotated[float, Field(ge=0, le=2)] = 1
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: Annotated[dict[int, Bias], Field(fail_fast=True)] | None = None
    stop: Text | Annotated[Many[Text], Field(max_length=16)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    min_tokens: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    ignore_eos: bool | None = None
    lora_name: str | None = None


class StreamOptions(Fields):
    include_usage: bool = False
    include_obfuscation: bool | None = None


class Schema(Fields):
    name: str = ""
    description: str | None = None
    definition: Json = Field(alias="schema")
    strict: bool | None = None


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Schema | None = None


class Unheeded(Fields):
    """OpenAI's fields for billing, storing and caching, which change no answer."""

    user: str | None = None
    metadata: Json | None = None
    service_tier: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None


class TextRequest(Sampling, Unheeded):
    model: str
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63 - MAX_CHOICES)] | None = None
    max_tokens: Tokens | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None


class Completion(TextRequest):
    prompt: Text | Annotated[Many[Text], Field(min_length=1, max_length=MAX_CHOICES)]
    echo: bool = False
    logprobs: Alternatives | None = None
    best_of: int | None = None


class ImageUrl(Fields):
    url: str
    detail: str | None = None

    @property
    def encoded(self) -> str:
        """In base64."""
        if (start := DATA_URL.match(self.url)) is None:
            raise refuse("messages", "we fetch no image. Send it as data:image/png;base64,...")
        return self.url[start.end() :]


class ContentPart(Fields):
    type: Literal["text", "image_url"]
    text: str | None = None
    image_url: ImageUrl | None = None

    @model_validator(mode="after")
    def _has_its_own_field(self) -> "ContentPart":
        if self.model_fields_set != {"type", self.type}:
            raise ValueError(f"a part of this type must have {self.type}, and nothing else")
        return self


class FunctionCall(Fields):
    model_config = ConfigDict(extra="ignore")  # Clients send back what they have parsed.
    name: str
    arguments: str


class ToolCall(Fields):
    id: str
    type: Literal["function"] = "function"
    function: FunctionCall
    index: int | None = None


class Message(Fields):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Many[ContentPart] = ""
    name: str | None = None
    tool_calls: Many[ToolCall] = Field(default_factory=list)
    tool_call_id: str | None = None
    annotations: Annotated[Many[Json], Field(max_length=0)] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content if part.text is not None)

    @property
    def _listed(self) -> list[ContentPart]:
        return [] if isinstance(self.content, str) else self.content

    @property
    def images(self) -> list[str]:
        return [part.image_url.encoded for part in self._listed if part.image_url]

    @property
    def parts(self) -> list[Json]:
        """As a template takes a message that has images."""
        return [
            {"type": "image"} if one.image_url else one.model_dump(exclude_none=True)
            for one in self._listed
        ]


class Function(Fields):
    name: Text
    description: str | None = None
    parameters: Json = Field(default_factory=lambda: {"type": "object", "properties": {}})
    strict: bool | None = None


class Tool(Fields):
    type: Literal["function"]
    function: Function


class Chat(TextRequest):
    messages: Annotated[Many[Message], Field(min_length=1)]
    max_completion_tokens: Tokens | None = None
    logprobs: bool = False
    top_logprobs: Alternatives | None = None
    tools: Many[Tool] = Field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    store: bool = False
    modalities: Many[Literal["text"]] | None = None
    prediction: Json | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: Json = Field(default_factory=dict)

    @property
    def template_variables(self) -> Json:
        effort = {"reasoning_effort": self.reasoning_effort} if self.reasoning_effort else {}
        return effort | self.chat_template_kwargs


def items_of(param: str, given: Any, *kinds: type) -> list[Any]:
    """Return one item, or a list of them, as a list. Only a text may be empty.

    A union in a pydantic model would explain a fault once for each of its members.
    """
    items = given if isinstance(given, list) else [given]
    if not 0 < len(items) <= MAX_TEXTS:
        raise refuse(param, f"it has {len(items)} items. Send from 1 to {MAX_TEXTS}.")
    for index, item in enumerate(items):
        place = f"item {index}" if items is given else "it"
        if not isinstance(item, kinds) or (type(item) is list) != (type(items[0]) is list):
            wanted = " or ".join(KINDS[kind] for kind in kinds)
            raise refuse(param, f"{place} is of the wrong kind. Send {wanted}, all alike.")
        if not item and not isinstance(item, str):
            raise refuse(param, f"{place} is empty.")
    return items


class Truncating(Unheeded):
    """What a request may say about a text that is over the model's length."""

    truncate: bool | None = None
    truncation: bool | None = None
    truncation_direction: str | None = None

    def _for_model(self, *own: str) -> Json:
        """Return those of the truncation fields, and of these, that the request has."""
        given = self.model_fields_set.intersection((*TRUNCATION_FIELDS, *own))
        return {name: getattr(self, name) for name in given}


class Embedding(Truncating):
    model: str
    input: Any
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Tokens | None = None
    prompt_name: str | None = None
    input_type: str | None = None
    own_tokens: bool | None = None

    @property
    def options(self) -> Json:
        """The fields that are for the model."""
        return self._for_model("dimensions", "input_type", "own_tokens", "prompt_name")

    @property
    def items(self) -> list[Any]:
        """Texts, or arrays of token ids."""
        is_one_array = isinstance(self.input, list) and self.input and type(self.input[0]) is int
        return items_of("input", [self.input] if is_one_array else self.input, str, list)


class Rerank(Truncating):
    model: str | None = None
    query: Text
    documents: list[Any]
    top_n: Tokens | None = None
    return_documents: bool = False
    rank_fields: Annotated[Many[str], Field(min_length=1, max_length=64)] = ["text"]
    max_chunks_per_doc: Annotated[int, Field(ge=1, le=MAX_CHUNKS)] | None = None
    max_tokens_per_doc: Tokens | None = None
    priority: int | None = None

    @property
    def options(self) -> Json:
        """The fields that are for the model."""
        return self._for_model("max_chunks_per_doc", "max_tokens_per_doc")


Kind = TypeVar("Kind", bound=Fields)


def json_object(body: bytes) -> Json:
    try:
        if isinstance(fields := json.loads(body), dict):
            return fields
    except (ValueError, RecursionError):
        pass
    raise ApiError(400, "The body is not a JSON object.")


def validated(kind: type[Kind], fields: Json) -> Kind:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        # The deepest fault, which for a union is in the member that came closest.
        fault = max(error.errors(), key=lambda one: len(one["loc"]))
    parts = map(str, fault["loc"])
    param = ".".join(part for part in parts if not ("[" in part or part.endswith("str")))
    is_unknown = fault["type"] == "extra_forbidden"
    raise refuse(
        param[:200], "this server does not support it." if is_unknown else f"{fault['msg']}."
    )


async def read(kind: type[Kind], request: Request) -> Kind:
    """As JSON, also from a curl that was given no header. A route may name the model."""
    return validated(kind, json_object(await request.body()) | request.path_params)
