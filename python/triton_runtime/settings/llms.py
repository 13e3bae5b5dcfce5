"""The settings of language models and of the gateway."""

from dataclasses import dataclass
from typing import Any

from triton_runtime.settings.declare import setting
from triton_runtime.settings.kinds import (
    BOOLEAN,
    CAP,
    HOST_NAMES,
    JSON_OBJECT,
    ORIGINS,
    PAUSE,
    TRIMMED,
    integer,
)

MOST = 2**31 - 1


@dataclass(frozen=True, eq=False, repr=False)
class Engine:
    """vLLM"""

    python: str | None = setting(
        "TRITON_VLLM_PYTHON", TRIMMED, "Run vLLM from this Python, in place of the package's"
    )
    arguments: dict[str, Any] = setting(
        "TRITON_VLLM_CONFIG",
        JSON_OBJECT,
        "These keys replace those of a model's `model-defaults.json`",
        "{}",
    )
    cap: int | None = setting(
        "TRITON_MAX_TOKENS",
        CAP,
        "An answer may have this many tokens. The default applies only to a model that has "
        "nothing but weights and `model-defaults.json`",
        "1024",
    )


@dataclass(frozen=True, eq=False, repr=False)
class TextModels:
    """Hub models for text"""

    max_input_tokens: int | None = setting(
        "TRITON_MAX_INPUT_TOKENS",
        integer(8, MOST),
        "Embedding, reranking and text classification read up to this many tokens of a text, or "
        "the model's own limit if that is lower. The default is what fits in memory",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Gateway:
    """The gateway"""

    tokenizer: str | None = setting(
        "TRITON_OPENAI_TOKENIZER",
        TRIMMED,
        "Take the chat template from this directory or Hub id, for `TRITON_MODEL` or else for "
        "every model",
    )
    default_max_tokens: int = setting(
        "TRITON_DEFAULT_MAX_TOKENS",
        integer(1, MOST),
        "A request that sets no limit gets up to this many tokens",
        "1024",
    )
    max_body_bytes: int = setting(
        "TRITON_OPENAI_MAX_BODY_BYTES",
        integer(1, MOST),
        "A request with a larger body gets 413",
        "4194304",
    )
    max_upload_bytes: int = setting(
        "TRITON_OPENAI_MAX_UPLOAD_BYTES",
        integer(1, MOST),
        "This is the same limit for the routes that take images and sound",
        "67108864",
    )
    max_json_bytes: int = setting(
        "TRITON_MAX_JSON_BYTES",
        integer(1, MOST),
        "This is the same limit for the JSON of KServe's routes, which Triton needs 17 times as "
        "much memory to read. Binary tensors do not count",
        "67108864",
    )
    max_held_bytes: int = setting(
        "TRITON_OPENAI_MAX_HELD_BYTES",
        integer(1, 2**63),
        "The large bodies in memory may add up to this. One more gets 429",
        "2147483648",
    )
    max_requests: int = setting(
        "TRITON_OPENAI_MAX_REQUESTS",
        integer(1, MOST),
        "Each model may have this many requests running or waiting. One more gets 429",
        "1024",
    )
    max_connections: int = setting(
        "TRITON_OPENAI_MAX_CONNECTIONS",
        integer(1, 2**20),
        "This many connections may be open. One more takes the place of an idle one, or else gets"
        " 429",
        "4096",
    )
    read_seconds: float = setting(
        "TRITON_OPENAI_READ_TIMEOUT", PAUSE, "A request that stalls for this long gets 408", "10"
    )
    grpc_age_seconds: float | None = setting(
        "TRITON_GRPC_CONNECTION_AGE",
        PAUSE,
        "Where the gateway holds the gRPC port, it has each client connect afresh after this long",
    )
    allowed_origins: tuple[str, ...] | None = setting(
        "TRITON_ALLOWED_ORIGINS",
        ORIGINS,
        "Web pages of these origins may use the gateway, and get CORS headers",
    )
    allowed_hosts: tuple[str, ...] | None = setting(
        "TRITON_ALLOWED_HOSTS",
        HOST_NAMES,
        "With no API key, the gateway answers only to these names, `localhost` and IP addresses. "
        "Beyond loopback the default is any name",
    )
    logs_access: bool = setting("TRITON_ACCESS_LOG", BOOLEAN, "Log a line for each request", "true")
