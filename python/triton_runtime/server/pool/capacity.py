"""Whether models can go on an instance, decided before anything is loaded."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import psutil

from triton_runtime.base.files import size_text
from triton_runtime.deployment import InstanceSpec
from triton_runtime.host.gpus import MIB, Gpu, by_name
from triton_runtime.repository.needs import Needs

Arrivals = Mapping[InstanceSpec, Mapping[str, Needs]]
"""The models that each instance would gain."""


class FreeMemory(NamedTuple):
    """The memory that is free on each GPU, and on the host."""

    gpus: Mapping[int | str, Gpu]
    host_mib: int

    @classmethod
    def now(cls, gpus: Sequence[Gpu]) -> "FreeMemory":
        return cls(by_name(gpus), psutil.virtual_memory().available // MIB)

    @classmethod
    def of_empty(cls, gpus: Sequence[Gpu]) -> "FreeMemory":
        """Return what would be free if nothing ran on the host."""
        named = by_name(gpus).items()
        empty = {name: replace(gpu, memory_free_mib=gpu.memory_total_mib) for name, gpu in named}
        return cls(empty, psutil.virtual_memory().total // MIB)


def _mismatches(instance: InstanceSpec, model: str, needs: Needs) -> Iterator[str]:
    count = len(instance.gpus or ())
    if needs.least_gpus > count:
        wants = f"{needs.least_gpus} GPU{'s' * (needs.least_gpus > 1)}"
        why = " for its tensor_parallel_size" if needs.parallel_size > 1 else ""
        yield (
            f"{model} needs {wants}{why}, and {instance.name} has {count or 'none'}. "
            "Put it on an instance that has enough."
        )


def _gpu_conflicts(
    instance: InstanceSpec, occupants: Mapping[InstanceSpec, Collection[str]]
) -> Iterator[str]:
    for other, models in occupants.items():
        if models and instance.excludes(other):
            yield (
                f"{instance.name} shares a GPU with {other.name}, which has {', '.join(models)}. "
                "A wide instance needs its GPUs to itself, so unload that first."
            )


def _shortages(arrivals: Arrivals, free_memory: FreeMemory) -> Iterator[str]:
    """Yield where the memory is short. A model that passes may still not fit."""
    gpus = free_memory.gpus
    wanted: dict[int | str | None, Counter[str]] = {}
    totals: dict[int | str | None, int] = {i: gpu.memory_total_mib or 0 for i, gpu in gpus.items()}
    for instance, models in arrivals.items():
        cards = instance.gpus or ()
        for model, needs in models.items():
            wanted.setdefault(None, Counter())[model] += needs.weights * needs.host_copies
            for place, copies in needs.gpu_copies:
                own = cards if place is None else cards[place : place + 1]
                for index in own or [None]:
                    size = max(needs.weights, int(needs.share * totals.get(index, 0) * MIB))
                    wanted.setdefault(index, Counter())[model] += size * copies
    free = {index: gpu.memory_free_mib for index, gpu in gpus.items()}
    for index, sizes in wanted.items():
        mib = free_memory.host_mib if index is None else free.get(index)
        if mib is not None and sizes.total() > mib * MIB:
            parts = ", ".join(f"{model} {size_text(size)}" for model, size in (+sizes).items())
            yield (
                f"{'the host' if index is None else f'GPU {index}'} has {size_text(mib * MIB)} "
                f"free, which is too little for {parts}. Unload something, or for vLLM lower "
                "gpu_memory_utilization. --skip-memory-check tries regardless."
            )


def objections(
    arrivals: Arrivals,
    occupants: Mapping[InstanceSpec, Collection[str]],
    free_memory: FreeMemory | None,
) -> list[str]:
    """Return why the models cannot be loaded there. With no `free_memory`, that is not checked."""
    found: list[str] = []
    for instance, models in arrivals.items():
        for model, needs in models.items():
            found += _mismatches(instance, model, needs)
        found += _gpu_conflicts(instance, occupants)
    if not found and free_memory:
        found += _shortages(arrivals, free_memory)
    return list(dict.fromkeys(found))
