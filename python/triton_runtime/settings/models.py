"""The settings for finding, fetching and publishing models."""

from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.tasks import ALIASES, GENERATION, TASKS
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
        "The model to resolve. Without it, `phi3_5_mini_instruct_awq` if that is installed, "
        "or else every model in the repository",
    )
    # Kept as typed, because the env file's name is a hash of this very string.
    repository: str | None = setting(
        "TRITON_MODEL_REPOSITORY", TEXT, "The repository. Without it, the assembled one"
    )
    sources: tuple[str, ...] = setting(
        "TRITON_MODEL_SOURCES",
        list_of(choice("flox", "local", "r2", "hf-hub", "hf-cache")),
        "Where to look, in order",
        "flox,local,r2,hf-hub",
    )
    model_id: str | None = setting(
        "TRITON_MODEL_ID", TRIMMED, "Its `ORG/REPO` on the Hub. Also names the env file"
    )
    organization: str | None = setting(
        "TRITON_MODEL_ORG", TRIMMED, "Makes that id `ORG/$TRITON_MODEL`"
    )
    revision: str | None = setting(
        "TRITON_MODEL_REVISION", TRIMMED, "A branch, tag or commit on the Hub"
    )
    bucket: str | None = setting("R2_BUCKET", TRIMMED, "The bucket of the `r2` source")
    prefix: str | None = setting(
        "R2_MODELS_PREFIX", TRIMMED, "The folder in it that holds models, or `/` for its top"
    )
    env_file: Path | None = setting("TRITON_MODEL_ENV_FILE", PATH, "The env file's path")
    state_directory: Path | None = setting(
        "TRITON_MODEL_STATE_DIR", PATH, "For the model store, and env, lock and provenance files"
    )


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """Accepting a model"""

    backend: str | None = setting(
        "TRITON_MODEL_BACKEND",
        Kind("a backend, such as onnx, python or vllm", lambda text: text.strip().lower()),
        "Accept `TRITON_MODEL` only with this backend's artifact",
    )
    sha256: str | None = setting(
        "TRITON_MODEL_SHA256", SHA256, "Accept it only with this content hash"
    )
    is_deep: bool = setting("TRITON_DEEP_VALIDATE", BOOLEAN, "Open model files, too", "1")
    is_strict: bool = setting(
        "TRITON_STRICT_DEEP_VALIDATION", BOOLEAN, "Fail if an ONNX file cannot be checked", "0"
    )
    probe: str | None = setting(
        "TRITON_MODEL_LOADABILITY_CHECK", TEXT, "A shell command that tests the model"
    )
    probe_is_strict: bool = setting(
        "TRITON_STRICT_LOADABILITY_CHECK", BOOLEAN, "Fail if that command does, not warn", "0"
    )


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Downloading"""

    attempts: int = setting(
        "TRITON_RESOLVE_NETWORK_RETRIES", integer(0, 1000), "Attempts at each request", "3"
    )
    timeout: float = setting(
        "TRITON_RESOLVE_NETWORK_TIMEOUT", SECONDS, "The limit for one attempt. 0 is none", "900"
    )
    retry_sleep: float = setting(
        "TRITON_RESOLVE_RETRY_SLEEP", SECONDS, "The pause between attempts", "2"
    )
    keep_logs: bool = setting(
        "TRITON_KEEP_LOGS", BOOLEAN, "Keep the log of a download that succeeds, too", "0"
    )
    installs_requirements: bool = setting(
        "TRITON_INSTALL_REQUIREMENTS", BOOLEAN, "Fetch what a model's `requirements.txt` names", "1"
    )
    s3_endpoint: str | None = setting(
        "R2_ENDPOINT_URL", ENDPOINT, "The S3 server. Without it, that of your AWS settings"
    )
    pays_for_bucket: bool = setting(
        "TRITON_S3_REQUESTER_PAYS", BOOLEAN, "Accept the charges of a requester-pays bucket", "0"
    )
    hub_endpoint: str | None = setting("HF_ENDPOINT", ENDPOINT, "A mirror of the Hub")
    hub_cache: Path | None = setting(
        "TRITON_HF_CACHE_DIR", PATH, "The first place that `hf-cache` searches"
    )
    own_hub_cache: Path | None = setting("HF_HUB_CACHE", PATH, "The second")
    old_hub_cache: Path | None = setting("HUGGINGFACE_HUB_CACHE", PATH, "The third")
    hub_home: Path | None = setting("HF_HOME", PATH, "Its `hub/` is the fourth")
    user_cache: Path | None = setting(
        "XDG_CACHE_HOME", PATH, "Its `huggingface/hub/` is the fifth, and `~/.cache`'s the last"
    )


@dataclass(frozen=True, eq=False, repr=False)
class Publishing:
    """Publishing"""

    strategy: str = setting(
        "TRITON_PUBLISH_STRATEGY",
        choice("symlink-store", "replace-dir"),
        "Put a link or a real directory in the repository",
        "symlink-store",
    )
    migrate: bool = setting(
        "TRITON_PUBLISH_MIGRATE_TARGET_DIR",
        BOOLEAN,
        "Set aside a directory that is in the way",
        "0",
    )
    lock_timeout: float = setting(
        "TRITON_RESOLVE_LOCK_TIMEOUT", SECONDS, "How long to wait for another command", "300"
    )


def _task(text: str) -> str:
    name = text.strip().lower()
    return choice("auto", GENERATION, *TASKS).parse(ALIASES.get(name, name))


@dataclass(frozen=True, eq=False, repr=False)
class HubModels:
    """Models in Hugging Face's layout"""

    task: str | None = setting(
        "TRITON_MODEL_TASK",
        Kind("auto, embedding, reranking, or the name of one of transformers' pipelines", _task),
        "What the model is to do. With `auto`, its own files say",
    )
    engine: str | None = setting(
        "TRITON_MODEL_ENGINE",
        choice("onnx", "torch"),
        "What runs it. Without it, ONNX Runtime where that can",
    )
    precision: str | None = setting(
        "TRITON_MODEL_PRECISION",
        choice("fp32", "int8", "bf16", "fp16"),
        "Less is faster, where the hardware has it. Without it, half for PyTorch on a GPU",
    )
