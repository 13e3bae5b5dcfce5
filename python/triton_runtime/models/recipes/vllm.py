"""A language model's weights, as a model of the vLLM backend."""

import re

from triton_runtime.models.recipes.layout import Layout, Recipe, Tools
from triton_runtime.models.recipes.pretrained import (
    SUPPORT_FILE,
    continues_text,
    read_json,
    torch_weights,
)
from triton_runtime.models.sources.listing import Listing
from triton_runtime.models.store.records import RecipeId
from triton_runtime.repository.fitting import Llm

CONFIG = b'backend: "vllm"\ninstance_group { kind: KIND_MODEL count: 1 }\n'
ENGINE_FILE, WEIGHTS, CONFIG_FILE = "1/model.json", "1/weights", "config.json"
ARGUMENTS = b'{"model": "./weights"}\n'


def _lay_out(_name: str, listing: Listing, tools: Tools) -> Layout | None:
    has_weights = any(re.fullmatch(r"[^/]+\.(safetensors|bin)", path) for path in listing.files)
    if not (has_weights and continues_text(config := read_json(listing, CONFIG_FILE, tools))):
        return None
    if not (weights := torch_weights(listing, tools)):
        return None
    chosen = [*filter(SUPPORT_FILE.fullmatch, listing.files), *weights]
    files = {f"{WEIGHTS}/{path}": listing.files[path] for path in chosen}
    own = {"config.pbtxt": CONFIG, ENGINE_FILE: ARGUMENTS}
    model = Llm.of(listing.origin.url, sum(listing.files[path].size for path in weights), config)
    return Layout(listing, {**own, **files}, backend="vllm", llm=model)


RECIPE = Recipe(RecipeId("vllm", 1), "LLM's weights", _lay_out)
