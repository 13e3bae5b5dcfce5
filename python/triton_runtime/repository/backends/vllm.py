"""vLLM: the engine's arguments in model.json.

backends/vllm reads the same file inside Triton, where this package is not. A test holds the two to
the same verdicts.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.text import BadFile, Json, read_object
from triton_runtime.repository.backend import Artifact, Backend, HubModel
from triton_runtime.repository.engines import TORCH
from triton_runtime.repository.model import Model
from triton_runtime.repository.needs import Needs, size_of_weights
from triton_runtime.repository.schema import enum_name

ARGUMENTS, ADAPTERS = "model.json", "multi_lora.json"
SIZES = ("tensor_parallel_size", "pipeline_parallel_size")
DEFAULT_GPU_SHARE = 0.9


@dataclass(frozen=True)
class _Engine:
    version: Path
    arguments: Json

    @classmethod
    def read(cls, version: Path) -> "_Engine":
        arguments = read_object(file := version / ARGUMENTS)
        if not arguments.get("model"):
            raise BadFile(file, 'it has no "model".', "Add a path or a Hub id.")
        return cls(version, arguments)

    def path_of(self, name: object) -> Path | None:
        """None for a name on the Hub."""
        path = self.version / str(name)
        return path if str(name).startswith((".", "/")) or path.exists() else None

    def names(self) -> list[object]:
        """Those of the weights, the tokenizer and each LoRA adapter."""
        own = [self.arguments[key] for key in ("model", "tokenizer") if self.arguments.get(key)]
        if str(self.arguments.get("enable_lora")).lower() != "true":
            return own
        if not (file := self.version / ADAPTERS).exists():
            raise BadFile(file, "it is missing, and enable_lora is set.", "Add it.")
        return [*own, *read_object(file).values()]


def _check_engine(model: Model, engine: _Engine) -> None:
    target = model.target
    for name in engine.names():
        if (path := engine.path_of(name)) and not path.exists():
            is_inside = not str(name).startswith(("/", "../../"))
            is_this_host = target.backends is not None and target.destination is None
            cause = f"it names {name}, which is missing{'' if is_inside else ' from this host'}."
            fix = "Put the files there, or correct the path."
            model.error(engine.version / ARGUMENTS, cause, fix, certain=is_inside or is_this_host)
    if any(engine.arguments.get(size, 1) != 1 for size in SIZES):
        kinds = {enum_name(group, "kind") for group in model.config.instance_group} or {"KIND_AUTO"}
        if "KIND_GPU" in kinds or ("KIND_AUTO" in kinds and target.has_gpu):
            cause = f"a KIND_GPU instance has one GPU, and {ARGUMENTS} has parallel sizes."
            model.error(("instance_group",), cause, "Use KIND_MODEL.", certain="KIND_GPU" in kinds)


def pools(model: Path) -> bool:
    """Whether its newest version gives vectors, by the names that vLLM has had for that."""
    with suppress(Error, OSError, ValueError):
        newest = max(model.glob(f"[0-9]*/{ARGUMENTS}"), key=lambda file: int(file.parent.name))
        arguments = _Engine.read(newest.parent).arguments
        given = (arguments.get(key) for key in ("runner", "convert", "task"))
        return any(value in ("pooling", "embed", "embedding") for value in given)
    return False


class Vllm(Backend):
    def check(self, model: Model) -> None:
        super().check(model)
        for file in model.artifacts:
            try:
                _check_engine(model, _Engine.read(file.parent))
            except BadFile as error:
                model.error(error.path, error.cause, error.fix, line=error.line)

    def needs(self, model: Model) -> Needs:
        engine = _Engine.read(model.path / str(model.served[-1]))
        try:
            across, deep = (int(engine.arguments.get(size) or 1) for size in SIZES)
            share = float(engine.arguments.get("gpu_memory_utilization") or DEFAULT_GPU_SHARE)
        except (ValueError, TypeError, OverflowError) as error:
            cause = f"it has a bad engine argument: {error}."
            raise BadFile(engine.version / ARGUMENTS, cause, "Correct it.") from None
        size, weights = across * deep, engine.path_of(engine.arguments["model"])
        return Needs(
            size_of_weights(weights) // max(size, 1) if weights else 0,
            gpu_copies=tuple((gpu, 1) for gpu in range(min(size, 1024))),
            least_gpus=size if size > 1 else 0,
            parallel_size=size,
            share=share,
        )

    def tokenizer(self, version: Path) -> Path | HubModel | None:
        with suppress(Error, OSError):
            engine = _Engine.read(version)
            name = str(engine.arguments.get("tokenizer") or engine.arguments["model"])
            arguments = engine.arguments
            revision = arguments.get("tokenizer_revision") or arguments.get("revision")
            return engine.path_of(name) or HubModel(name, revision and str(revision))
        return None


BACKEND = Vllm(
    "vllm",
    [Artifact(ARGUMENTS)],
    is_guessed=False,
    needs_regular_file=True,
    uses_stub="always",
    package="triton-vllm-backend",
    engines=[TORCH],
    cuda_package="triton-vllm-backend",
)
