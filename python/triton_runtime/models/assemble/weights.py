"""Making a vLLM model of a package that has only weights and the engine's defaults."""

import json
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.text import read_object
from triton_runtime.models.store.shelf import Directory, File, Link, Tree
from triton_runtime.settings import Engine

DEFAULTS = "model-defaults.json"
OVERRIDES = "override_generation_config"


def is_weights_only(source: Path) -> bool:
    return (source / DEFAULTS).exists() and not any(source.glob("[0-9]*/model.json"))


def servable(source: Path, tree: Tree, settings: Engine) -> Tree:
    from triton_runtime.models.recipes.vllm import CONFIG  # Slow, and few activations need it.

    if not (weights := source / "weights").is_dir():
        raise Error(f"{source} has {DEFAULTS} and no weights/. Add them, or write 1/model.json.")
    arguments = read_object(source / DEFAULTS) | {"model": "./weights"} | settings.arguments
    if not isinstance(overrides := arguments.get(OVERRIDES) or {}, dict):
        raise Error(f"{OVERRIDES} for {source} is not a JSON object. Correct or remove it.")
    if settings.cap:
        arguments[OVERRIDES] = overrides | {"max_new_tokens": settings.cap}
    engine = File(json.dumps(arguments, indent=2).encode() + b"\n")
    # Beside the version, Triton would warn that the weights are no version.
    rest = {path: entry for path, entry in tree.items() if path.partition("/")[0] != "weights"}
    version: Tree = {"1": Directory(), "1/model.json": engine, "1/weights": Link(weights.resolve())}
    return {"config.pbtxt": File(CONFIG), **rest, **version}
