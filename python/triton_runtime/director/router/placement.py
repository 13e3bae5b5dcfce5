"""Whether models can go on an instance, decided before anything is loaded."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import psutil

from triton_runtime.base.files import size_text
from triton_runtime.director.config import Instance
from triton_runtime.host.gpus import MIB, Gpu, by_name
from triton_runtime.repository.needs import Needs

Arrivals = Mapping[Instance, Mapping[str, Needs]]
"""The models that each instance would gain."""


class Vacancy(NamedTuple):
    """The memory that is free."""

    gpus: Mapping[int | str, Gpu]
    host_mib: int

    @classmethod
    def now(cls, gpus: Sequence[Gpu]) -> "Vacancy":
        return cls(by_name(gpus), psutil.virtual_memory().available // MIB)

    @classmethod
    def of_empty(cls, gpus: Sequence[Gpu]) -> "Vacancy":
        """As if nothing ran on the host."""
        named = by_name(gpus).items()
        empty = {name: replace(gpu, memory_free_mib=gpu.memory_total_mib) for name, gpu in named}
        return cls(empty, psutil.virtual_memory().total // MIB)


def _mismatches(instance: Instance, model: str, needs: Needs) -> Iterator[str]:
    if needs.least_gpus > len(instance.gpus):
        wants = f"{needs.least_gpus} GPU{'s' * (needs.least_gpus > 1)}"
        why = " for its tensor_parallel_size" if needs.parallel_size > 1 else ""
        yield (
            f"{model} needs {wants}{why}, and {instance.name} has {len(instance.gpus) or 'none'}. "
            "Put it on an instance that has enough."
        )


def _rivalries(instance: Instance, occupants: Mapping[Instance, Collection[str]]) -> Iterator[str]:
    for other, models in occupants.items():
        if models and instance.excludes(other):
            yield (
                f"{instance.name} shares a GPU with {other.name}, which has {', '.join(models)}. "
                "A wide instance needs its GPUs to itself, so unload that first."
            )


def _shortages(arrivals: Arrivals, vacancy: Vacancy) -> Iterator[str]:
    """The weights are a lower bound: a model that passes may still not fit."""
    gpus = vacancy.gpus
    wanted: dict[int | str | None, Counter[str]] = {}
    totals: dict[int | str | None, int] = {i: gpu.memory_total_mib or 0 for i, gpu in gpus.items()}
    for instance, models in arrivals.items():
        for model, needs in models.items():
            wanted.setdefault(None, Counter())[model] += needs.weights * needs.host_copies
            for place, copies in needs.gpu_copies:
                own = instance.gpus if place is None else instance.gpus[place : place + 1]
                for index in own or [None]:
                    size = max(needs.weights, int(needs.share * totals.get(index, 0) * MIB))
                    wanted.setdefault(index, Counter())[model] += size * copies
    free = {index: gpu.memory_free_mib for index, gpu in gpus.items()}
    for index, sizes in wanted.items():
        mib = vacancy.host_mib if index is None else free.get(index)
        if mib is not None and sizes.total() > mib * MIB:
            parts = ", ".join(f"{model} {size_text(size)}" for model, size in (+sizes).items())
            yield (
                f"{'the host' if index is None else f'GPU {index}'} has {size_text(mib * MIB)} "
                f"free, which is too little for {parts}. Unload something, or for vLLM lower "
                "gpu_memory_utilization. --skip-memory-check tries regardless."
            )


def objections(
    arrivals: Arrivals,
    occupants: Mapping[Instance, Collection[str]],
    vacancy: Vacancy | None,
) -> list[str]:
    """With no `vacancy`, memory is not checked."""
    found: list[str] = []
    for instance, models in arrivals.items():
        for model, needs in models.items():
            found += _mismatches(instance, model, needs)
        found += _rivalries(instance, occupants)
    if not found and vacancy:
        found += _shortages(arrivals, vacancy)
    return list(dict.fromkeys(found))
