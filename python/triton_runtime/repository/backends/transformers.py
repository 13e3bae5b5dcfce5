"""Our backend for models in Hugging Face's layout, and the engines that its copy here has."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import did_you_mean
from triton_runtime.base.tasks import CLASSIFICATION, EMBEDDING, ENCODER_TASKS, RERANKING, TASKS
from triton_runtime.repository.backend import THREADS, Allowed, Backend
from triton_runtime.repository.engines import ONNX_RUNTIME, TORCH, search_path
from triton_runtime.repository.model import Model
from triton_runtime.repository.target import Target

NAME, GRAPH, CONFIG = "transformers", "model.onnx", "config.json"
TORCH_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
TEXT, FLOATS, COUNT = "TYPE_STRING dims: 1", "TYPE_FP32 dims: -1", "TYPE_INT32 dims: 1"
OUTPUTS = {
    EMBEDDING: {"embedding": FLOATS, "tokens": COUNT},
    RERANKING: {"score": "TYPE_FP32 dims: 1", "tokens": COUNT},
    CLASSIFICATION: {"scores": FLOATS, "result": TEXT, "tokens": COUNT},
}
SECOND_INPUTS = {
    RERANKING: {"document": TEXT},
    CLASSIFICATION: {"text_pair": f"{TEXT} optional: true"},
}


def tensors_of(task: str) -> dict[str, dict[str, str]]:
    """For each side, each tensor's fields from its data_type on."""
    inputs = {TASKS[task].takes: TEXT, **SECOND_INPUTS.get(task, {})}
    return {"input": inputs, "output": OUTPUTS.get(task, {"result": TEXT})}


@dataclass(frozen=True)
class Engines:
    """Told from their files, since importing PyTorch takes seconds."""

    home: Path | None = None
    search_path: Sequence[Path] = ()
    is_from_pip: bool = False
    has_gpu: bool = False

    @classmethod
    def of(cls, target: Target) -> "Engines":
        if (home := target.homes.get(NAME)) is None:
            return cls(is_from_pip=target.is_from_pip)
        return cls(home, search_path(home), target.is_from_pip, bool(target.has_gpu))

    def has(self, path: str) -> bool:
        return any((directory / path).exists() for directory in self.search_path)

    @property
    def has_torch(self) -> bool:
        return all(map(self.has, ("torch", "transformers")))

    @property
    def has_torch_on_gpu(self) -> bool:
        return self.has_gpu and self.has_torch and self.has(TORCH.sign)

    @property
    def prefers_torch(self) -> bool:
        """Whether only that can use the GPU."""
        return self.has_torch_on_gpu and not self.has(ONNX_RUNTIME.sign)

    def knows(self, model_type: str) -> bool:
        """Whether transformers has the code of this architecture."""
        name = model_type.replace("-", "_")
        return name.isidentifier() and self.has(f"transformers/models/{name}")

    @property
    def how_to_get_torch(self) -> str:
        if self.is_from_pip:
            return "Run pip install '.[transformers]' in the checkout."
        return "Use triton-env-torch, or install triton-transformers-backend-torch."


def _is_graph(version: Path, task: str) -> bool:
    return task in ENCODER_TASKS and (version / GRAPH).exists()


def _check_version(model: Model, version: Path, task: str) -> None:
    if _is_graph(version, task):
        return
    if not any(any(version.glob(pattern)) for pattern in TORCH_WEIGHTS):
        wanted = f"{GRAPH} or " * (task in ENCODER_TASKS)
        model.error(version, f"it has no {wanted}model.safetensors.", "Add the weights.")
    elif (engines := Engines.of(model.target)).home and not engines.has_torch:
        cause = "it needs PyTorch and transformers, which are not installed here."
        model.error(version, cause, engines.how_to_get_torch, certain=model.target.must_serve)


class Transformers(Backend):
    def artifact_name(self, model: Model) -> str:
        return CONFIG

    def least_home(self, preferred: Path, models: Sequence[Model]) -> Path:
        plain = preferred.with_name(NAME)
        versions = ((one, one.path / str(number)) for one in models for number in one.served)
        are_graphs = all(_is_graph(home, model.parameter("task") or "") for model, home in versions)
        is_for_cpu = preferred.name == f"{NAME}+torch"
        return plain if are_graphs and is_for_cpu and plain.is_dir() else preferred

    def check(self, model: Model) -> None:
        model.doubt = "only its engine can read its weights"
        if (task := model.parameter("task") or "") not in TASKS:
            fix = did_you_mean(task, TASKS).strip() or "Let triton-runtime models add write it."
            model.error(("parameters", "task"), f"the parameter task is {task!r}.", fix)
            return
        for side, tensors in tensors_of(task).items():
            if {tensor.name for tensor in getattr(model.config, side)} != tensors.keys():
                cause = f"these are not the {side}s of {task}."
                model.error((side,), cause, f"Declare {' and '.join(tensors)}.")
        for file in model.artifacts:
            _check_version(model, file.parent, task)


BACKEND = Transformers(
    NAME,
    is_guessed=False,
    needs_regular_file=True,
    uses_stub="always",
    package="triton-transformers-backend",
    engines=[ONNX_RUNTIME, TORCH],
    cuda_package="triton-transformers-backend-torch-cuda",
    extra="server",
    parameters={
        "intra_op_thread_count": THREADS,
        "precision": Allowed("auto|fp32|int8|bf16|fp16", "Use auto, fp32, int8, bf16 or fp16."),
    },
)
