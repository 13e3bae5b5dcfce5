"""Our backend for models in Hugging Face's layout, and the engines that its copy here has."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import did_you_mean
from triton_runtime.base.tasks import CLASSIFICATION, EMBEDDING, ENCODER_TASKS, RERANKING, TASKS
from triton_runtime.base.text import BadFile, Json, read_object, read_small
from triton_runtime.repository.backend import THREADS, Allowed, Backend, Variant
from triton_runtime.repository.engines import ONNX_RUNTIME, TORCH, search_path
from triton_runtime.repository.model import Model
from triton_runtime.repository.onnx import Damaged
from triton_runtime.repository.sentence_settings import (
    MODEL_SETTINGS,
    MODULES,
    POOLED,
    SentenceSettings,
    parse_modules,
)
from triton_runtime.repository.target import Target

NAME, GRAPH, CONFIG = "transformers", "model.onnx", "config.json"
TORCH_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")
GUESSED = "its vectors are the plain mean of its tokens, which was a guess at its own pooling."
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
MAX_INPUT_TOKENS, PROMPTS, DEFAULT_PROMPT_NAME = (
    "max_input_tokens",
    "prompts",
    "default_prompt_name",
)
LEAST_TOKENS, MOST_TOKENS = 8, 2**31 - 1
# The parameters that only some tasks read.
TASKS_BY_PARAMETER = {
    MAX_INPUT_TOKENS: ENCODER_TASKS,
    PROMPTS: (EMBEDDING, RERANKING),
    DEFAULT_PROMPT_NAME: (EMBEDDING, RERANKING),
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

    def has_library(self, task: str) -> bool:
        """Return whether the library that is the reference for this task is installed."""
        is_sentence_model = task in (EMBEDDING, RERANKING)
        return self.has_torch and (self.has("sentence_transformers") or not is_sentence_model)

    @property
    def has_torch_on_gpu(self) -> bool:
        return self.has_gpu and self.has_torch and self.has(TORCH.sign)

    @property
    def prefers_torch(self) -> bool:
        """Whether only that can use the GPU."""
        return self.has_torch_on_gpu and not self.has(ONNX_RUNTIME.sign)

    def _code_of(self, model_type: str) -> str:
        """Return transformers' own source for this architecture, or "" if it has none."""
        path = f"transformers/models/{model_type}/modeling_{model_type}.py"
        files = (directory / path for directory in self.search_path if model_type.isidentifier())
        return next((file.read_text("utf-8") for file in files if file.is_file()), "")

    def foreign_class(self, config: Json) -> str | None:
        """Return a class in the config's `auto_map` for which transformers would use another.

        Code that has since become part of transformers keeps the names of its file and class.
        """
        if not isinstance(classes := config.get("auto_map"), dict) or not classes:
            return None
        model_type = str(config.get("model_type")).replace("-", "_")
        if not (code := self._code_of(model_type)):
            return model_type
        for reference in (str(classes[key]) for key in classes if key.startswith("AutoModel")):
            module, _, name = reference.rpartition(".")
            if not (module.endswith(f"_{model_type}") and f"class {name}(" in code):
                return name
        return None

    @property
    def how_to_get_torch(self) -> str:
        if self.is_from_pip:
            return "Run pip install '.[transformers]' in the checkout."
        return "Use triton-env-torch, or install triton-transformers-backend-torch."


def _is_graph(version: Path, task: str) -> bool:
    return task in ENCODER_TASKS and (version / GRAPH).exists()


def _are_graphs(models: Sequence[Model]) -> bool:
    """Return whether ONNX Runtime alone serves every version of these models."""
    versions = ((one, one.path / str(number)) for one in models for number in one.served)
    return all(_is_graph(home, model.parameter("task") or "") for model, home in versions)


def _settings_in(version: Path, task: str) -> SentenceSettings:
    def read(path: str) -> Json:
        return read_object(version / path) if (version / path).exists() else {}

    names = {path.name for path in version.iterdir()}
    listed = json.loads(read_small(version / MODULES)) if MODULES in names else []
    return SentenceSettings(task, parse_modules(listed), names, read)


def _is_copy(graph: Path) -> bool:
    """Return whether a graph came from its repository, and is not our export of a checkpoint."""
    from triton_runtime.repository.onnx import file as onnx_file

    structure = onnx_file.load(graph).graph
    sizes = (size for one in structure.input for size in one.type.tensor_type.shape.dim)
    # Ours have the names that torch.export makes up for their dimensions.
    is_ours = all(re.fullmatch(r"s\d+", size.dim_param) for size in sizes)
    return not is_ours or any(output.name == POOLED for output in structure.output)


def _check_graph(model: Model, version: Path, task: str) -> None:
    """Report a graph that leaves out some of the model. Only an earlier recipe stored such."""
    hub_id, graph = model.parameter("model_id"), version / GRAPH
    adding = f"triton-runtime models add {model.name} {f'hf://{hub_id}' if hub_id else 'SOURCE'}"
    how = f"start run with --update, pin it again or run {adding}"
    settings = _settings_in(version, task)
    is_guess = task == EMBEDDING and not settings.modules and _is_copy(graph)
    if settings.applies_template and not is_guess:
        cause = "it runs without the model's chat template, so its answers are meaningless."
        model.error(graph, cause, f"To correct it, use triton-env-torch and {how}.")
        return
    setting = next(settings.unimplemented(), None)
    if is_guess or setting:
        cause = GUESSED if is_guess else f"it ignores {setting}."
        again = ", and then embed your texts again" if task == EMBEDDING else ""
        model.warn(graph, cause, f"An update would correct it: {how}{again}.")


def _check_version(model: Model, version: Path, task: str) -> None:
    if _is_graph(version, task):
        try:
            _check_graph(model, version, task)
        except BadFile as error:
            model.error(error.path, error.cause, error.fix)
        except Damaged as error:
            model.error(version / GRAPH, f"{error}.", "Add the model again.")
        except (ValueError, TypeError, KeyError):
            model.error(version / MODULES, "it is not a list of modules.", "Repair it.")
        return
    has_weights = any(any(version.rglob(pattern)) for pattern in TORCH_WEIGHTS)
    # Modules may keep their weights in directories of their own, or have none.
    if not has_weights and (version / CONFIG).exists():
        wanted = f"{GRAPH} or " * (task in ENCODER_TASKS)
        model.error(version, f"it has no {wanted}model.safetensors.", "Add the weights.")
    elif (engines := Engines.of(model.target)).home and not engines.has_library(task):
        cause = "it needs PyTorch and transformers, which are not installed here."
        if engines.has_torch:
            cause = "it needs sentence-transformers, which is not installed here."
        model.error(version, cause, engines.how_to_get_torch, certain=model.target.must_serve)


def _check_max_input_tokens(model: Model) -> None:
    """Report a limit on a text's length that is not a whole number in range."""
    if (text := model.parameter(MAX_INPUT_TOKENS)) is None:
        return
    if not (re.fullmatch(r"[0-9]{1,19}", text) and LEAST_TOKENS <= int(text) <= MOST_TOKENS):
        cause = f"the parameter {MAX_INPUT_TOKENS} is {text!r}."
        fix = f"Use a whole number from {LEAST_TOKENS} to {MOST_TOKENS}."
        model.error(("parameters", MAX_INPUT_TOKENS), cause, fix)


def _parse_prompts(text: str) -> dict[str, str] | None:
    """Return the prompts in a parameter, or None if it is not a JSON object of names and texts."""
    try:
        prompts = json.loads(text)
        json.dumps(prompts, ensure_ascii=False).encode()  # A tokenizer fails on half a surrogate.
    except (ValueError, RecursionError):
        return None
    if isinstance(prompts, dict) and all(isinstance(one, str) for one in prompts.values()):
        return prompts
    return None


def _own_prompt_names(version: Path, task: str) -> list[str]:
    """Return the names of the prompts that a model has without its config. Raises BadFile."""
    # sentence-transformers gives every embedding model these two, empty if it has none.
    names = ["query", "document"] if task == EMBEDDING else []
    file = version / MODEL_SETTINGS
    if file.exists() and isinstance(saved := read_object(file).get("prompts"), dict):
        names.extend(saved)
    return names


def _check_prompts(model: Model, task: str) -> None:
    """Report prompts that cannot be read, and a default that is not among a version's prompts."""
    text = model.parameter(PROMPTS)
    if (given := {} if text is None else _parse_prompts(text)) is None:
        cause = f"the parameter {PROMPTS} is not a JSON object of names and texts."
        model.error(("parameters", PROMPTS), cause, 'Write it as {"query": "query: "}.')
        return
    if (default := model.parameter(DEFAULT_PROMPT_NAME)) is None:
        return
    for file in model.artifacts:
        try:
            names = dict.fromkeys([*_own_prompt_names(file.parent, task), *given])
        except BadFile as error:
            model.error(error.path, error.cause, error.fix)
            continue
        if default not in names:
            cause = f"the parameter {DEFAULT_PROMPT_NAME} is {default!r}."
            known = f"Use {' or '.join(names)}, or add" if names else "Add"
            fix = f"{known} a prompt of that name to the parameter {PROMPTS}."
            model.error(("parameters", DEFAULT_PROMPT_NAME), cause, fix)
            return


def _check_task_parameters(model: Model, task: str) -> None:
    """Report each parameter that this task does not read, and the bad values of those it does."""
    for name, tasks in TASKS_BY_PARAMETER.items():
        if model.parameter(name) is not None and task not in tasks:
            cause = f"the parameter {name} has no effect on {task}."
            model.error(("parameters", name), cause, "Remove it.")
    if task in TASKS_BY_PARAMETER[MAX_INPUT_TOKENS]:
        _check_max_input_tokens(model)
    if task in TASKS_BY_PARAMETER[PROMPTS]:
        _check_prompts(model, task)


class Transformers(Backend):
    def artifact_name(self, model: Model) -> str:
        return CONFIG

    def main_file(self, model: Model, artifact: Path) -> Path:
        """Return config.json, or modules.json for a model with no transformer at its top."""
        modules = artifact.with_name(MODULES)
        return modules if modules.exists() and not artifact.exists() else artifact

    def least_home(self, preferred: Path, models: Sequence[Model]) -> Path:
        plain = preferred.with_name(NAME)
        is_for_cpu = preferred.name == f"{NAME}+torch"
        return plain if _are_graphs(models) and is_for_cpu and plain.is_dir() else preferred

    def least_variant(self, models: Sequence[Model]) -> Variant:
        if _are_graphs(models):
            return Variant(self.package, f"{self.package}-cuda", ONNX_RUNTIME, self.extra)
        return Variant(f"{self.package}-torch", self.cuda_package, TORCH, "transformers")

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
        _check_task_parameters(model, task)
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
