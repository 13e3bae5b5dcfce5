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
        "TRITON_VLLM_PYTHON", TRIMMED, "A Python that has vLLM. Without it, the package's"
    )
    arguments: dict[str, Any] = setting(
        "TRITON_VLLM_CONFIG", JSON_OBJECT, "Keys that replace those of `model-defaults.json`", "{}"
    )
    cap: int | None = setting(
        "TRITON_MAX_TOKENS",
        CAP,
        "The most tokens in an answer. The default holds only for weights-only models",
        "1024",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Gateway:
    """The gateway"""

    tokenizer: str | None = setting(
        "TRITON_OPENAI_TOKENIZER",
        TRIMMED,
        "A directory or Hub id with the chat template for `TRITON_MODEL`, or else for every model",
    )
    default_max_tokens: int = setting(
        "TRITON_DEFAULT_MAX_TOKENS", integer(1, MOST), "For a request that sets no limit", "1024"
    )
    max_body_bytes: int = setting(
        "TRITON_OPENAI_MAX_BODY_BYTES", integer(1, MOST), "A larger request gets 413", "4194304"
    )
    max_upload_bytes: int = setting(
        "TRITON_OPENAI_MAX_UPLOAD_BYTES",
        integer(1, MOST),
        "The same for the routes that take images and sound",
        "67108864",
    )
    max_held_bytes: int = setting(
        "TRITON_OPENAI_MAX_HELD_BYTES",
        integer(1, 2**63),
        "For all the large bodies that are in memory at once. One more gets 429",
        "2147483648",
    )
    max_requests: int = setting(
        "TRITON_OPENAI_MAX_REQUESTS",
        integer(1, MOST),
        "How many may run or wait at once for each model. One more gets 429",
        "1024",
    )
    max_connections: int = setting(
        "TRITON_OPENAI_MAX_CONNECTIONS",
        integer(1, 2**20),
        "One more takes the place of an idle one, or else gets 429",
        "4096",
    )
    read_seconds: float = setting(
        "TRITON_OPENAI_READ_TIMEOUT", PAUSE, "A request that stalls for this long gets 408", "10"
    )
    grpc_age_seconds: float | None = setting(
        "TRITON_GRPC_CONNECTION_AGE",
        PAUSE,
        "Where it holds the gRPC port, it asks each client to connect afresh after this long",
    )
    logs_access: bool = setting("TRITON_ACCESS_LOG", BOOLEAN, "Log a line for each request", "true")
