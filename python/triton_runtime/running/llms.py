"""Fitting language models to this host's cards for one run. What is stored suits any host."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from triton_runtime.base.text import read_object
from triton_runtime.host.gpus import MIB
from triton_runtime.host.gpus.read import visible_gpu_reader
from triton_runtime.models.recipes.vllm import ARGUMENTS, CONFIG_FILE, ENGINE_FILE, WEIGHTS
from triton_runtime.models.store.shelf import File, Shelved, mirror_model
from triton_runtime.repository.fitting import Llm, fit
from triton_runtime.repository.needs import size_of_weights
from triton_runtime.repository.target import Card
from triton_runtime.running.sources import Offered
from triton_runtime.settings import Gpus

log = logging.getLogger(__name__)


def visible_cards(settings: Gpus, environment: Mapping[str, str]) -> list[Card]:
    gpus = visible_gpu_reader(settings, environment)()
    sizes = ((gpu.memory_total_mib, gpu.memory_free_mib) for gpu in gpus)
    return [Card(total * MIB, free * MIB) for total, free in sizes if total and free is not None]


def _weights_of(offered: Offered) -> Path | None:
    """If its arguments are our recipe's. Any that the user wrote stay as they are."""
    content = offered.content
    if not isinstance(content, Path):
        return Path(offered.place) if content.get(ENGINE_FILE) == File(ARGUMENTS) else None
    file = content / ENGINE_FILE
    is_ours = file.is_file() and file.read_bytes() == ARGUMENTS
    return content / WEIGHTS if is_ours and (content / WEIGHTS / CONFIG_FILE).exists() else None


def _with_arguments(content: Shelved, more: Mapping[str, object]) -> Shelved:
    tree = mirror_model(content) if isinstance(content, Path) else content
    return tree | {ENGINE_FILE: File(json.dumps(json.loads(ARGUMENTS) | dict(more)).encode())}


def fitted(entries: Mapping[str, Offered], cards: Sequence[Card]) -> dict[str, Offered]:
    homes = {name: home for name in entries if cards and (home := _weights_of(entries[name]))}
    models = {
        name: Llm.of(name, size_of_weights(home), read_object(home / CONFIG_FILE))
        for name, home in homes.items()
    }
    changed = {}
    for name, model in models.items():
        chosen = fit(model, cards, list(models.values()))
        count, part = chosen["tensor_parallel_size"], chosen["gpu_memory_utilization"]
        log.info("%s: %.0f%% of %s GPU%s", name, 100 * part, count, "s" * (count > 1))
        changed[name] = replace(
            entries[name], content=_with_arguments(entries[name].content, chosen)
        )
    return {**entries, **changed}
