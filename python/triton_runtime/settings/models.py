"""The settings for finding, fetching and publishing models."""

from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.tasks import ALIASES, GENERATION, POOLINGS, TASKS, TENSORS
from triton_runtime.settings.declare import setting
from triton_runtime.settings.kinds import (
    BOOLEAN,
    ENDPOINT,
    MODEL_NAME,
    PATH,
    SECONDS,
    SHA256,
    TEXT,
    TRIMMED,
    Kind,
    choice,
    integer,
    list_of,
)


@dataclass(frozen=True, eq=False, repr=False)
class ModelChoice:
    """Choosing the model"""

    model: str | None = setting(
        "TRITON_MODEL",
        MODEL_NAME,
        "Resolve this model. The default is `phi3_5_mini_instruct_awq` if that is installed, or "
        "else every model in the repository",
    )
    # Kept as typed, because the env file's name is a hash of this very string.
    repository: str | None = setting(
        "TRITON_MODEL_REPOSITORY", TEXT, "Use this repository, in place of the assembled one"
    )
    sources: tuple[str, ...] = setting(
        "TRITON_MODEL_SOURCES",
        list_of(choice("flox", "local", "r2", "hf-hub", "hf-cache")),
        "The resolver looks for the model in these places, in order",
        "flox,local,r2,hf-hub",
    )
    model_id: str | None = setting(
        "TRITON_MODEL_ID",
        TRIMMED,
        "This is the model's `ORG/REPO` on the Hub. It also names the env file",
    )
    organization: str | None = setting(
        "TRITON_MODEL_ORG", TRIMMED, "With this, the model's id on the Hub is `ORG/$TRITON_MODEL`"
    )
    revision: str | None = setting(
        "TRITON_MODEL_REVISION", TRIMMED, "Fetch this branch, tag or commit from the Hub"
    )
    bucket: str | None = setting("R2_BUCKET", TRIMMED, "The source `r2` reads this bucket")
    prefix: str | None = setting(
        "R2_MODELS_PREFIX", TRIMMED, "The models are in this folder of that bucket. Its top is `/`"
    )
    env_file: Path | None = setting(
        "TRITON_MODEL_ENV_FILE", PATH, "The env file has this path, in place of one in the cache"
    )
    state_directory: Path | None = setting(
        "TRITON_MODEL_STATE_DIR",
        PATH,
        "The model store is here, and so are the env, lock and provenance files",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """Accepting a model"""

    backend: str | None = setting(
        "TRITON_MODEL_BACKEND",
        Kind("a backend, such as onnx, python or vllm", lambda text: text.strip().lower()),
        "Accept `TRITON_MODEL` only if it is a model for this backend",
    )
    sha256: str | None = setting(
        "TRITON_MODEL_SHA256", SHA256, "Accept `TRITON_MODEL` only if it has this content hash"
    )
    is_deep: bool = setting(
        "TRITON_DEEP_VALIDATE", BOOLEAN, "Check a model's files as well as its config", "1"
    )
    is_strict: bool = setting(
        "TRITON_STRICT_DEEP_VALIDATION", BOOLEAN, "Fail if an ONNX file cannot be checked", "0"
    )
    probe: str | None = setting(
        "TRITON_MODEL_LOADABILITY_CHECK", TEXT, "Run this shell command to test the model"
    )
    probe_is_strict: bool = setting(
        "TRITON_STRICT_LOADABILITY_CHECK",
        BOOLEAN,
        "Refuse the model if that command fails, rather than warn",
        "0",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Downloading"""

    attempts: int = setting(
        "TRITON_RESOLVE_NETWORK_RETRIES",
        integer(0, 1000),
        "Each request is tried this many times",
        "3",
    )
    timeout: float = setting(
        "TRITON_RESOLVE_NETWORK_TIMEOUT",
        SECONDS,
        "One attempt may take this long. With 0 there is no limit",
        "900",
    )
    retry_sleep: float = setting(
        "TRITON_RESOLVE_RETRY_SLEEP", SECONDS, "Pause this long between attempts", "2"
    )
    keep_logs: bool = setting(
        "TRITON_KEEP_LOGS", BOOLEAN, "Keep the log of a download even when it succeeds", "0"
    )
    installs_requirements: bool = setting(
        "TRITON_INSTALL_REQUIREMENTS", BOOLEAN, "Fetch what a model's `requirements.txt` names", "1"
    )
    s3_endpoint: str | None = setting(
        "R2_ENDPOINT_URL", ENDPOINT, "Use this S3 server, in place of the one in your AWS settings"
    )
    pays_for_bucket: bool = setting(
        "TRITON_S3_REQUESTER_PAYS", BOOLEAN, "Accept the charges of a requester-pays bucket", "0"
    )
    hub_endpoint: str | None = setting("HF_ENDPOINT", ENDPOINT, "Use this mirror of the Hub")
    hub_cache: Path | None = setting(
        "TRITON_HF_CACHE_DIR", PATH, "The source `hf-cache` searches here first"
    )
    own_hub_cache: Path | None = setting("HF_HUB_CACHE", PATH, "It searches here second")
    old_hub_cache: Path | None = setting("HUGGINGFACE_HUB_CACHE", PATH, "It searches here third")
    hub_home: Path | None = setting("HF_HOME", PATH, "It searches this directory's `hub/` fourth")
    user_cache: Path | None = setting(
        "XDG_CACHE_HOME",
        PATH,
        "It searches this directory's `huggingface/hub/` fifth, and that of `~/.cache` last",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Publishing:
    """Publishing"""

    strategy: str = setting(
        "TRITON_PUBLISH_STRATEGY",
        choice("symlink-store", "replace-dir"),
        "This says whether the repository gets a link or a real directory",
        "symlink-store",
    )
    migrate: bool = setting(
        "TRITON_PUBLISH_MIGRATE_TARGET_DIR",
        BOOLEAN,
        "Set aside a directory that has the name of a model being published",
        "0",
    )
    lock_timeout: float = setting(
        "TRITON_RESOLVE_LOCK_TIMEOUT",
        SECONDS,
        "Wait this long for another command that is using the store",
        "300",
    )


def _task(text: str) -> str:
    name = text.strip().lower()
    return choice("auto", TENSORS, GENERATION, *TASKS).parse(ALIASES.get(name, name))


@dataclass(frozen=True, eq=False, repr=False)
class HubModels:
    """Models in Hugging Face's layout"""

    task: str | None = setting(
        "TRITON_MODEL_TASK",
        Kind("auto, tensors, embedding, reranking, or one of transformers' pipelines", _task),
        "Serve a Hub model for this task. With `auto`, which is the default for a new model, its "
        "own files say which. `tensors` serves its ONNX file as a plain graph",
    )
    engine: str | None = setting(
        "TRITON_MODEL_ENGINE",
        choice("onnx", "torch"),
        "Run a Hub model on this engine. The default is ONNX Runtime where that can run it",
    )
    precision: str | None = setting(
        "TRITON_MODEL_PRECISION",
        choice("fp32", "int8", "bf16", "fp16"),
        "Run a Hub model in this precision. The default is half for PyTorch on a GPU, and "
        "otherwise `fp32`",
    )
    pooling: str | None = setting(
        "TRITON_MODEL_POOLING",
        choice(*POOLINGS),
        "Pool the tokens in this way, for an embedding model that has no `modules.json`",
    )
