"""Fitting language models to this host's GPUs as they are served. What is stored suits any host."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.formats import Format
from triton_runtime.base.text import Json, read_object
from triton_runtime.deployment import Deployment, InstanceSpec, Mode
from triton_runtime.host.gpus import MIB, Gpu, by_name
from triton_runtime.models.recipes.vllm import ARGUMENTS, CONFIG_FILE, ENGINE_FILE, WEIGHTS
from triton_runtime.models.store.shelf import File, Link
from triton_runtime.repository.fitting import Llm, fit
from triton_runtime.repository.needs import size_of_weights
from triton_runtime.repository.target import Card
from triton_runtime.server.model_set.entries import Entry

log = logging.getLogger(__name__)

FORMAT = Format(1)
ReadGpus = Callable[[], Sequence[Gpu]]


def cards_at_start(state: Path, read_gpus: ReadGpus) -> list[Card]:
    """Return the GPUs' memory before `run` loaded anything. The first call records it."""
    file = state / "cards.json"
    if file.exists():
        return [Card(*sizes) for sizes in FORMAT.read(file)["cards"]]
    sizes = ((gpu.memory_total_mib, gpu.memory_free_mib) for gpu in read_gpus())
    cards = [Card(total * MIB, free * MIB) for total, free in sizes if total and free is not None]
    file.write_bytes(FORMAT.encode({"cards": cards}))
    return cards


def _weights_of(entry: Entry) -> Path | None:
    """Return the weights of a vLLM model, unless the user has written its arguments."""
    content = entry.content
    if not isinstance(content, Path):
        if content.get(ENGINE_FILE) != File(ARGUMENTS):
            return None
        weights = content.get(WEIGHTS)
        return Path(weights.target if isinstance(weights, Link) else entry.place)
    file = content / ENGINE_FILE
    is_ours = file.is_file() and file.read_bytes() == ARGUMENTS
    return content / WEIGHTS if is_ours and (content / WEIGHTS / CONFIG_FILE).exists() else None


def _described(entries: Mapping[str, Entry]) -> dict[str, Llm]:
    homes = {name: home for name in entries if (home := _weights_of(entries[name]))}
    return {
        name: Llm.of(name, size_of_weights(home), read_object(home / CONFIG_FILE))
        for name, home in homes.items()
    }


def _places(deployment: Deployment, model: str) -> Iterator[tuple[InstanceSpec, Sequence[str]]]:
    """Yield where a director may load a model, with those beside it, the likeliest first."""
    for placement in deployment.profiles.values():
        for instance, models in placement.items():
            if model in models:
                yield deployment.instances[instance], models
    for spec in sorted(deployment.instances.values(), key=lambda spec: len(spec.gpus or ())):
        yield spec, [model]


def _for_director(
    deployment: Deployment, model: str, llms: Mapping[str, Llm], gpus: Sequence[Gpu]
) -> Json:
    """Fit to the GPUs as if they were empty, since other models come and go."""
    known = by_name(gpus)
    for instance, beside in _places(deployment, model):
        totals = (known[gpu].memory_total_mib for gpu in instance.gpus or () if gpu in known)
        cards = [Card(total * MIB, total * MIB) for total in totals if total]
        with suppress(Error):
            return fit(llms[model], cards, [llms[name] for name in beside if name in llms])
    return {}  # The placement refuses it, or it runs on the CPU.


def fitted_arguments(
    deployment: Deployment, model: str, entries: Mapping[str, Entry], read_gpus: ReadGpus
) -> Json:
    """Return the arguments with which a model fits. They are empty for all but a language model."""
    if _weights_of(entries[model]) is None:
        return {}
    llms = _described(entries)
    if deployment.mode is Mode.DIRECTOR:
        return _for_director(deployment, model, llms, read_gpus())
    cards = cards_at_start(deployment.state, read_gpus)
    return fit(llms[model], cards, list(llms.values())) if cards else {}
