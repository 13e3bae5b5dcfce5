"""The settings of language models and of the gateway."""

from dataclasses import dataclass
from typing import Any

from triton_runtime.settings.declare import setting
from triton_runtime.settings.kinds import BOOLEAN, CAP, JSON_OBJECT, PAUSE, TRIMMED, integer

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
    logs_access: bool = setting("TRITON_ACCESS_LOG", BOOLEAN, "Log a line for each request", "true")
