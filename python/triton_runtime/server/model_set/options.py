"""Applying the options of a model's table to its config, and to vLLM's arguments."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf import json_format, text_format

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json, read_object
from triton_runtime.deployment import ModelOptions
from triton_runtime.models.store.shelf import Copy, File, Link, Tree
from triton_runtime.repository.backends import transformers, vllm
from triton_runtime.repository.config import parse_config
from triton_runtime.repository.schema import schema
from triton_runtime.repository.target import Target
from triton_runtime.server.model_set.entries import Entry

CONFIG = "config.pbtxt"


class UnsuitableOption(Error):
    """An option that would have no effect on this model."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def _source_of(item: object) -> Path | None:
    if isinstance(item, Copy):
        return item.source
    return Path(item.target) if isinstance(item, Link) else None


def _read_config(tree: Tree, target: Target) -> Any:
    """Return the parsed config, which is empty if there is none, or None if it has faults."""
    item = tree.get(CONFIG, File(b""))
    if isinstance(item, File):
        return parse_config(item.content, target)
    path = _source_of(item)
    return parse_config(path.read_bytes(), target) if path and path.is_file() else None


def _engine_arguments(tree: Tree) -> dict[str, Json]:
    """Return the content of each version's model.json, by its path."""
    found = {}
    for name, item in tree.items():
        if Path(name).match(f"[0-9]*/{vllm.ARGUMENTS}"):
            if isinstance(item, File):
                found[name] = json.loads(item.content)
            elif path := _source_of(item):
                found[name] = read_object(path)
    return found


def with_engine_arguments(entry: Entry, arguments: Mapping[str, object]) -> Entry:
    """Return a vLLM model with these arguments in place of its own."""
    tree = entry.tree()
    for name, own in _engine_arguments(tree).items():
        tree[name] = File(json.dumps(own | dict(arguments)).encode())
    return replace(entry, content=tree)


def anchored(entry: Entry) -> Entry:
    """Return a vLLM model whose paths out of its own directory hold wherever it is served from."""
    if not (isinstance(entry.content, Path) and any(entry.content.glob(f"*/{vllm.ARGUMENTS}"))):
        return entry
    tree, is_changed = entry.tree(), False
    try:
        versions = _engine_arguments(tree)
    except Error:  # The check reports that, with its line.
        return entry
    for name, arguments in versions.items():
        for key in ("model", "tokenizer"):
            if str(arguments.get(key)).startswith("../../"):
                path = os.path.realpath((entry.content / name).parent / arguments[key])
                arguments[key], is_changed = path, True
                tree[name] = File(json.dumps(arguments).encode())
    return replace(entry, content=tree) if is_changed else entry


def with_config(tree: Tree, config: Json) -> Tree:
    """Return a model with this config, which is in the form that Triton's HTTP API gives."""
    message = json_format.ParseDict(config, schema().ModelConfig(), ignore_unknown_fields=True)
    return tree | {CONFIG: File(text_format.MessageToString(message).encode())}


def _text_parameters(options: ModelOptions) -> dict[str, object]:
    given = {
        "max_input_tokens": options.max_input_tokens,
        "prompts": dict(options.prompts),
        "default_prompt_name": options.default_prompt_name,
    }
    return {key: value for key, value in given.items() if value}


def _require_suitable(config: Any, options: ModelOptions) -> None:
    if config.HasField("ensemble_scheduling"):
        for key in ("count", "arguments"):
            if getattr(options, key):
                raise UnsuitableOption(
                    key, "an ensemble runs nothing itself. Set this for its steps."
                )
    for key in _text_parameters(options):
        if config.backend == "vllm":
            fix = "For a language model, give vLLM's own, as in arguments.max_model_len."
            raise UnsuitableOption(key, f"this is for embedding and the like. {fix}")
        if config.backend != transformers.NAME:
            raise UnsuitableOption(key, "this is only for a Hub model that takes text. Remove it.")


def with_options(entry: Entry, options: ModelOptions, target: Target) -> Entry:
    """Return the model as its table describes it. A faulty config is left for the check."""
    parameters = _text_parameters(options)
    if not (parameters or options.count or options.arguments):
        return entry
    if (config := _read_config(entry.tree(), target)) is None:
        return entry
    _require_suitable(config, options)
    if config.backend == "vllm":
        entry = with_engine_arguments(entry, options.arguments)
    else:
        parameters = {**options.arguments, **parameters}
    for key, value in parameters.items():
        config.parameters[key].string_value = value if isinstance(value, str) else json.dumps(value)
    if options.count:
        for group in config.instance_group or [config.instance_group.add()]:
            group.count = options.count
    text = text_format.MessageToString(config)
    return replace(entry, content=entry.tree() | {CONFIG: File(text.encode())})
