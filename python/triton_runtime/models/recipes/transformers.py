"""A model in Hugging Face's layout, as a model of our transformers backend."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from triton_runtime.base.errors import Error
from triton_runtime.base.tasks import EMBEDDING, ENCODER_TASKS, GENERATION, TASKS
from triton_runtime.base.text import MAX_TEXT_BYTES, Json
from triton_runtime.models.recipes.examples import example_files
from triton_runtime.models.recipes.layout import Layout, Preparation, Recipe, Tools
from triton_runtime.models.recipes.onnx import USUAL_GRAPHS
from triton_runtime.models.recipes.pretrained import (
    SUPPORT_FILE,
    WEIGHTS,
    continues_text,
    read_json,
    torch_weights,
)
from triton_runtime.models.recipes.task_choice import Traits, require_able
from triton_runtime.models.sources.listing import Listing, SourceFile
from triton_runtime.models.store.records import RecipeId
from triton_runtime.repository.backends.transformers import CONFIG, GRAPH, NAME, tensors_of

ID = RecipeId(NAME, 2)
MORE_FILES = re.compile(
    r"(modules|normalizer|config_sentence_transformers|sentence_[\w-]+_config)\.json"
    r"|bpe\.codes|[^/]+\.spm"
)
# What backends/transformers/hub_modules.py can run after the transformer.
MODULES = ("Pooling", "Dense", "Dropout", "LayerNorm", "Normalize")
# With vocab.txt alone, the backend can make these models' tokenizers without transformers.
WORDPIECE_TYPES = ("bert", "distilbert", "electra")
MOST_TEXTS, MOST_FILES = 2048, 64
ENGINE_OF = {"int8": "onnx", "bf16": "torch", "fp16": "torch"}


def _modules(listing: Listing, tools: Tools) -> list[tuple[str, str]]:
    """The class and the directory of each."""
    if (file := listing.files.get("modules.json")) is None or file.size > MAX_TEXT_BYTES:
        return []
    try:
        listed = json.loads(tools.download(file).read_bytes())
        return [(str(module["type"]), str(module["path"])) for module in listed]
    except (ValueError, TypeError, KeyError):
        raise Error(f"{file.name} is not a list of modules. Repair it.") from None


def _flattened(listing: Listing, modules: Sequence[tuple[str, str]]) -> Listing:
    """sentence-transformers once kept the transformer in a directory of its own."""
    home = f"{modules[0][1]}/" if modules and modules[0][1] else "/"
    own = {p.removeprefix(home): file for p, file in listing.files.items() if p.startswith(home)}
    return replace(listing, files=listing.files | own)


def _refuse_code(url: str, cause: str) -> Error:
    fix = "Export it to ONNX, or serve it as a Python model."
    return Error(f"{url} needs its own Python code for {cause}, and we run none. {fix}")


def _module_files(listing: Listing, modules: Sequence[tuple[str, str]]) -> Iterator[str]:
    url = listing.origin.url
    for index, (kind, directory) in enumerate(modules):
        package, _, name = kind.rpartition(".")
        if package.partition(".")[0] != "sentence_transformers":
            raise _refuse_code(url, f"its module {kind[:100]}")
        if name not in (MODULES if index else ("Transformer",)):
            fix = "Serve it as a Python model."
            raise Error(f"{url} has a {name[:100]} module, which we cannot run. {fix}")
        present = [f"{directory}/{file}" for file in (CONFIG, *WEIGHTS)]
        yield from list(filter(listing.files.__contains__, present))[:2] if index else ()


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


def _preparation(
    url: str, task: str, tools: Tools, has_graph: bool, has_weights: bool
) -> Preparation:
    engine, precision = tools.choices.engine, tools.choices.precision or "fp32"
    needed = ENGINE_OF.get(precision)
    if engine and needed not in (None, engine):
        raise Error(f"{precision} needs the engine {needed}. Leave out --engine or --precision.")
    engine, option = (engine, "--engine") if engine else (needed, "--precision")
    if task not in ENCODER_TASKS and engine == "onnx":
        raise Error(f"{task} runs only on PyTorch, in fp32, bf16 or fp16. Leave out {option}.")
    if task not in ENCODER_TASKS or (not engine and has_weights and tools.engines.prefers_torch):
        engine = "torch"
    uses_graph = has_graph and engine != "torch"
    if not (uses_graph or has_weights):
        fix = f"Leave out {option}." if has_graph else "Use the repository that it was made from."
        raise Error(f"{url} has no weights for PyTorch, which this needs. {fix}")
    return Preparation(task, engine or "auto", precision, uses_graph)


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


def _lay_out(_name: str, source: Listing, tools: Tools) -> Layout | None:
    listing = _flattened(source, modules := _modules(source, tools))
    if not (config := read_json(listing, CONFIG, tools)).keys() & {"model_type", "pretrained_cfg"}:
        return None
    url, weights = listing.origin.url, torch_weights(listing, tools)
    if (task := _task(listing, config, tools, bool(weights))) is None:
        return None
    others = list(_module_files(listing, modules))
    graph = _graph_files(listing, config, others) if task in ENCODER_TASKS else {}
    if not (graph or weights) and tools.choices.task in (None, "auto"):
        return None
    plan = _preparation(url, task, tools, bool(graph), bool(weights))
    kind = str(config.get("model_type"))
    if config.get("auto_map") and not (plan.has_graph or tools.engines.knows(kind)):
        raise _refuse_code(url, f"the architecture {kind[:100]}")
    small = (p for p in listing.files if SUPPORT_FILE.fullmatch(p) or MORE_FILES.fullmatch(p))
    chosen = [*small, *others, *(() if plan.has_graph else weights)]
    fetched = {path: listing.files[path] for path in chosen} | (graph if plan.has_graph else {})
    files: dict[str, SourceFile | bytes] = {f"1/{path}": file for path, file in fetched.items()}
    files |= {"config.pbtxt": _config(listing, plan, tools.choices.precision)}
    files |= example_files(task, _mask(listing, tools))
    # With its task settled, so that no update of the source changes the model's tensors.
    recipe = replace(ID, choices=replace(tools.choices, task=task))
    return Layout(source, files, recipe=recipe, backend=NAME, preparation=plan)


RECIPE = Recipe(ID, "transformers model", _lay_out)
