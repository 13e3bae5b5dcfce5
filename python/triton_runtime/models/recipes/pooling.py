"""The pooling of an embedding model that has no modules.json, written out as if it had one."""

import json
import logging
from typing import NamedTuple

from triton_runtime.base.errors import Error
from triton_runtime.base.tasks import POOLINGS
from triton_runtime.base.text import Json
from triton_runtime.base.waiting import Transient
from triton_runtime.models.recipes.layout import Tools, require_real_file
from triton_runtime.models.recipes.model_card import card_values
from triton_runtime.models.recipes.pretrained import architectures, read_json
from triton_runtime.models.recipes.sentence_modules import (
    flattened,
    module_files,
    read_modules,
    with_routes,
)
from triton_runtime.models.sources.listing import Listing, SourceFile
from triton_runtime.models.store.origin import Origin
from triton_runtime.repository.onnx import Damaged
from triton_runtime.repository.sentence_settings import (
    MODEL_SETTINGS,
    MODULES,
    POOLED,
    TOKENIZER_SETTINGS,
    TRANSFORMER_SETTINGS,
    Module,
    parse_modules,
)

log = logging.getLogger(__name__)

TRANSFORMER = Module("sentence_transformers.models.Transformer", "")
POOLING = Module("sentence_transformers.models.Pooling", "1_Pooling")
WIDTHS = ("hidden_size", "d_model", "dim", "n_embd")
# A tokenizer with no limit states a huge one.
LONGEST_LIMIT = 2**20


class AddedFiles(NamedTuple):
    files: dict[str, bytes]
    """The content of each file, by its path beside config.json."""
    is_pooled_by_graph: bool = False

    @property
    def modules(self) -> list[Module]:
        return parse_modules(json.loads(self.files.get(MODULES, b"[]")))


def _encoded(value: object) -> bytes:
    return f"{json.dumps(value, indent=2)}\n".encode()


def _listed(*modules: Module) -> dict[str, bytes]:
    entries = [
        {"idx": index, "name": str(index), "path": module.directory, "type": module.class_path}
        for index, module in enumerate(modules)
    ]
    return {MODULES: _encoded(entries)}


def _width(config: Json) -> object:
    return next((config[name] for name in WIDTHS if name in config), 0)


def _with_pooling(mode: str, config: Json, applies_template: bool) -> AddedFiles:
    settings = {"embedding_dimension": _width(config), "pooling_mode": mode}
    files = _listed(TRANSFORMER, POOLING) | {"1_Pooling/config.json": _encoded(settings)}
    if applies_template:
        states = {"method": "forward", "method_output_name": "last_hidden_state"}
        modalities = {"modality_config": {"text": states, "message": states}}
        own = modalities | {"module_output_name": "token_embeddings"}
        files[TRANSFORMER_SETTINGS[0]] = _encoded(own)
    return AddedFiles(files)


def _library_default(config: Json) -> str:
    """Return the pooling that sentence-transformers gives to a checkpoint that names none."""
    is_decoder = next(iter(architectures(config)), "").endswith("ForCausalLM")
    return "lasttoken" if is_decoder and config.get("is_causal", True) else "mean"


def _pools_by_itself(graph: SourceFile, tools: Tools) -> bool:
    from triton_runtime.repository.onnx import file as onnx_file

    try:
        outputs = onnx_file.load(require_real_file(tools.download(graph), graph.name)).graph.output
    except Damaged as error:
        raise Error(f"{graph.name}: {error}. Upload or export it again.") from None
    return any(output.name == POOLED for output in outputs)


def _from_base_model(listing: Listing, config: Json, tools: Tools) -> dict[str, bytes]:
    """Return the settings and the modules of the model that this is a copy of. Raises Error."""
    if len(names := card_values(listing, "base_model", tools)) != 1:
        raise Error("its card names no single base_model")
    own = listing.origin
    origin = Origin.on_hub(own.source if own.is_on_hub else "hf-hub", names[0], None)
    base = tools.list_files(origin)
    if not (modules := read_modules(base, tools)):
        raise Error(f"its base model {names[0]} has no {MODULES} either")
    base, modules = flattened(base, modules), with_routes(base, modules, tools)
    theirs = read_json(base, "config.json", tools)
    if (theirs.get("model_type"), _width(theirs)) != (config.get("model_type"), _width(config)):
        raise Error(f"its base model {names[0]} has another architecture")
    paths = [MODULES, MODEL_SETTINGS, *module_files(base, modules[1:], tools)]
    present = (path for path in paths if path in base.files)
    files = {path: tools.download(base.files[path]).read_bytes() for path in present}
    # Newer releases of the library keep the length with the tokenizer, and the copy has its own.
    limit = read_json(base, TOKENIZER_SETTINGS, tools).get("model_max_length", LONGEST_LIMIT)
    saved = next(filter(None, (read_json(base, name, tools) for name in TRANSFORMER_SETTINGS)), {})
    if not saved.get("max_seq_length") and limit < LONGEST_LIMIT:
        saved["max_seq_length"] = min(limit, theirs.get("max_position_embeddings") or limit)
    return files | {TRANSFORMER_SETTINGS[0]: _encoded(saved)}


def _for_pooled_graph(listing: Listing, config: Json, tools: Tools) -> AddedFiles:
    """Use the graph's own vector, with the base model's prompts and length if they can be had."""
    files: dict[str, bytes] = {}
    if listing.origin.is_on_hub:  # A folder on this host should not come to need a network.
        try:
            files = _from_base_model(listing, config, tools)
        except Transient:
            raise
        except Error as error:
            log.debug("%s: %s", listing.origin.url, error)
    own = read_json(listing, TRANSFORMER_SETTINGS[0], tools)
    settings = own or json.loads(files.get(TRANSFORMER_SETTINGS[0], b"{}"))
    kept = {MODEL_SETTINGS: files[MODEL_SETTINGS]} if MODEL_SETTINGS in files else {}
    kept[TRANSFORMER_SETTINGS[0]] = _encoded(settings | {"module_output_name": POOLED})
    return AddedFiles(kept | _listed(TRANSFORMER), is_pooled_by_graph=True)


def pooling_files(
    listing: Listing, graph: SourceFile | None, has_weights: bool, has_template: bool, tools: Tools
) -> AddedFiles:
    """Return the files that say how this model's tokens become one vector."""
    config = read_json(listing, "config.json", tools)
    applies_template = has_weights and has_template
    if tools.choices.pooling:
        return _with_pooling(tools.choices.pooling, config, applies_template)
    if graph and _pools_by_itself(graph, tools):
        return _for_pooled_graph(listing, config, tools)
    if has_weights:
        return _with_pooling(_library_default(config), config, applies_template)
    try:
        return AddedFiles(_from_base_model(listing, config, tools))
    except Error as error:
        cause = f"{listing.origin.url} does not say how its tokens become one vector"
        reason = str(error).partition(". ")[0].rstrip(".")
        fix = f"Give --pooling, as one of {', '.join(POOLINGS)}, or --task tensors for its graph."
        raise type(error)(f"{cause}: it has no {MODULES}, and {reason}. {fix}") from None
