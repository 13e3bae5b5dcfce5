"""A model in Hugging Face's layout, as a model of our transformers backend."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from triton_runtime.base.errors import Error
from triton_runtime.base.tasks import EMBEDDING, ENCODER_TASKS, GENERATION, TASKS
from triton_runtime.base.text import Json
from triton_runtime.models.recipes.examples import example_files
from triton_runtime.models.recipes.layout import Layout, Preparation, Recipe, Tools
from triton_runtime.models.recipes.onnx import USUAL_GRAPHS
from triton_runtime.models.recipes.pooling import AddedFiles, pooling_files
from triton_runtime.models.recipes.pretrained import continues_text, read_json, torch_weights
from triton_runtime.models.recipes.sentence_modules import (
    flattened,
    inside,
    module_files,
    needs_own_code,
    read_modules,
    small_files,
    with_routes,
)
from triton_runtime.models.recipes.task_choice import Traits, require_able
from triton_runtime.models.sources.listing import Listing, SourceFile
from triton_runtime.models.store.records import RecipeId
from triton_runtime.repository.backends.transformers import CONFIG, GRAPH, NAME, tensors_of
from triton_runtime.repository.sentence_settings import MODEL_SETTINGS, Module, SentenceSettings

ID = RecipeId(NAME, 3)
# With vocab.txt alone, the backend can make these models' tokenizers without transformers.
WORDPIECE_TYPES = ("bert", "distilbert", "electra")
MOST_TEXTS, MOST_FILES = 2048, 64
ENGINE_OF = {"int8": "onnx", "bf16": "torch", "fp16": "torch"}
DENSE_MODELS = (None, "SentenceTransformer", "CrossEncoder")


class UnknownArchitecture(Error):
    """The model names code of its own, for which no installed transformers has a copy."""


def _graph_files(listing: Listing, config: Json, others: Sequence[str]) -> dict[str, SourceFile]:
    """Its own ONNX file and that one's data, if the rest of it needs no PyTorch either."""
    files = listing.files
    is_wordpiece = "vocab.txt" in files and config.get("model_type") in WORDPIECE_TYPES
    graph = next(filter(files.__contains__, USUAL_GRAPHS), None)
    has_pickle = any(path.endswith(".bin") for path in others)
    # A decoder's export takes the state of earlier tokens too.
    if not graph or has_pickle or continues_text(config):
        return {}
    if not ("tokenizer.json" in files or is_wordpiece):
        return {}
    own = (path for path in files if re.fullmatch(rf"{re.escape(graph)}([._]data\w*)?", path))
    return {GRAPH + path.removeprefix(graph): files[path] for path in own}


def _chosen_engine(task: str, tools: Tools) -> tuple[str | None, str]:
    """Return the engine that the user's options call for, if any, and which option that is."""
    engine, precision = tools.choices.engine, tools.choices.precision or "fp32"
    needed = ENGINE_OF.get(precision)
    if engine and needed not in (None, engine):
        raise Error(f"{precision} needs the engine {needed}. Leave out --engine or --precision.")
    engine, option = (engine, "--engine") if engine else (needed, "--precision")
    if task not in ENCODER_TASKS and engine == "onnx":
        raise Error(f"{task} runs only on PyTorch, in fp32, bf16 or fp16. Leave out {option}.")
    return engine, option


def _preparation(
    url: str, settings: SentenceSettings, tools: Tools, has_graph: bool, has_weights: bool
) -> Preparation:
    """Choose the engine, and whether to fetch the repository's graph, its weights or both."""
    task = settings.task
    engine, option = _chosen_engine(task, tools)
    unimplemented = next(settings.unimplemented(), None) if task in ENCODER_TASKS else None
    why_torch = unimplemented
    if has_graph and not why_torch:
        why_torch = next(settings.tokenizer_conflicts(), None)
    cause = f"{url} depends on {why_torch}, which our ONNX engine does not implement."
    if why_torch and not has_weights:
        fix = "Serve the model that it was made from, with triton-transformers-backend-torch."
        raise Error(f"{cause} {fix}")
    if unimplemented and engine == "onnx":
        raise Error(f"{cause} Leave out {option}.")
    is_preferred = not engine and has_weights and tools.engines.prefers_torch
    if task not in ENCODER_TASKS or unimplemented or is_preferred:
        engine = "torch"
    uses_graph = has_graph and engine != "torch" and not why_torch
    if not (uses_graph or has_weights):
        fix = f"Leave out {option}." if has_graph else "Use the repository that it was made from."
        raise Error(f"{url} has no weights for PyTorch, which this needs. {fix}")
    # Beside a graph, the weights are only for checking it.
    uses_weights = has_weights and (not uses_graph or tools.engines.has_library(task))
    precision = tools.choices.precision or "fp32"
    return Preparation(task, engine or "auto", precision, uses_graph, uses_weights, why_torch)


def _config(listing: Listing, plan: Preparation, precision: str | None) -> bytes:
    most = MOST_TEXTS if TASKS[plan.task].takes in ("text", "query") else MOST_FILES
    lines = [f'backend: "{NAME}"', f"max_batch_size: {most}"]
    for side, tensors in tensors_of(plan.task).items():
        lines += (f'{side} {{ name: "{name}" data_type: {tensors[name]} }}' for name in tensors)
    kind = " kind: KIND_CPU" * (plan.precision == "int8")
    lines += [f"instance_group {{ count: 1{kind} }}", "dynamic_batching { }"]
    parameters = {"task": plan.task, "precision": precision or "auto"}
    if listing.origin.is_on_hub:
        parameters["model_id"] = listing.origin.root
    for key, value in parameters.items():
        lines.append(f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}')
    return "\n".join([*lines, ""]).encode()


def _mask(listing: Listing, tools: Tools) -> str:
    token = read_json(listing, "tokenizer_config.json", tools).get("mask_token")
    usual = "[MASK]" if "vocab.txt" in listing.files else "<mask>"
    return str((token.get("content") if isinstance(token, dict) else token) or usual)


def _task(listing: Listing, config: Json, tools: Tools, has_weights: bool) -> str | None:
    """None leaves the model to another recipe."""
    url, traits = listing.origin.url, Traits.of(listing, config, tools)
    if (asked := tools.choices.task) == GENERATION and continues_text(config):
        return None
    if asked not in (None, "auto"):
        require_able(url, traits, str(asked))
        return asked
    task, has_onnx = traits.own_task, any(path.endswith(".onnx") for path in listing.files)
    if continues_text(config) and task not in ENCODER_TASKS:
        return None
    if task is None and not has_onnx:
        fix = "Give --task embedding, or export" if traits.can_do(EMBEDDING) else "Export"
        cause = f"{url} is a {traits.architecture}, for which transformers has no pipeline."
        raise Error(f"{cause} {fix} it to ONNX.")
    return task if has_weights or task in ENCODER_TASKS else None


def _require_servable(listing: Listing, tools: Tools) -> None:
    """Refuse a model that we would otherwise take for another, and so answer wrongly."""
    url = listing.origin.url
    if (kind := read_json(listing, MODEL_SETTINGS, tools).get("model_type")) not in DENSE_MODELS:
        cause = f"{url} is a {str(kind)[:100]}, which gives no single dense vector."
        raise Error(f"{cause} Serve it as a Python model.")
    if "adapter_config.json" in listing.files:
        raise Error(f"{url} has a PEFT adapter. Merge it into the weights, and save the result.")


def _own_code(listing: Listing, modules: Sequence[Module], tools: Tools) -> str | None:
    """Return a class that one of its transformers takes from the repository's own code."""
    for directory in ("", *(module.directory for module in modules[1:])):
        config = read_json(inside(listing, directory), CONFIG, tools)
        if found := tools.engines.foreign_class(config):
            return found
    return None


def _settings(
    task: str, listing: Listing, modules: Sequence[Module], added: Mapping[str, bytes], tools: Tools
) -> SentenceSettings:
    def read(path: str) -> Json:
        return dict(json.loads(added[path])) if path in added else read_json(listing, path, tools)

    return SentenceSettings(task, modules, listing.files.keys() | added.keys(), read)


def _lay_out(_name: str, source: Listing, tools: Tools) -> Layout | None:
    listing = flattened(source, modules := read_modules(source, tools))
    config, url = read_json(listing, CONFIG, tools), listing.origin.url
    if not (modules or config.keys() & {"model_type", "pretrained_cfg"}):
        return None
    weights = torch_weights(listing, tools)
    if (task := _task(listing, config, tools, bool(weights))) is None:
        return None
    _require_servable(listing, tools)
    routed = with_routes(listing, modules, tools)
    starts_with_transformer = not modules or modules[0].kind == "Transformer"
    others = list(module_files(listing, routed[1:] if starts_with_transformer else routed, tools))
    has_weights = bool(weights) or not starts_with_transformer
    graph = _graph_files(listing, config, others) if task in ENCODER_TASKS else {}
    if not (graph or has_weights) and tools.choices.task in (None, "auto"):
        return None
    own_code = _own_code(listing, routed, tools)
    wants_torch = _chosen_engine(task, tools)[0] == "torch"
    if own_code and (wants_torch or not graph):
        raise UnknownArchitecture(needs_own_code(url, f"the architecture {own_code[:100]}"))
    added = AddedFiles({})
    if task == EMBEDDING and not modules and (graph or has_weights):
        has_template = _settings(task, listing, modules, {}, tools).has_template
        own_graph = None if wants_torch else graph.get(GRAPH)
        added = pooling_files(listing, own_graph, has_weights, has_template, tools)
    # The library has no answer for a model whose code or pooling is only in its graph.
    has_weights = has_weights and not (own_code or added.is_pooled_by_graph)
    settings = _settings(task, listing, modules or added.modules, added.files, tools)
    plan = _preparation(url, settings, tools, bool(graph), has_weights)
    if tools.choices.pooling and not added.files:
        tools.report_unused("pooling", f"{url} needs no --pooling, so that has no effect on it.")
    chosen = [*small_files(listing), *others, *(weights if plan.has_weights else ())]
    own: dict[str, SourceFile | bytes] = {path: listing.files[path] for path in chosen}
    own |= {**added.files, **(graph if plan.has_graph else {})}
    files = {f"1/{path}": file for path, file in own.items()}
    files |= {"config.pbtxt": _config(listing, plan, tools.choices.precision)}
    files |= example_files(task, _mask(listing, tools))
    # With its task settled, so that no update of the source changes the model's tensors.
    recipe = replace(ID, choices=replace(tools.choices, task=task))
    return Layout(source, files, recipe=recipe, backend=NAME, preparation=plan)


RECIPE = Recipe(ID, "transformers model", _lay_out)
