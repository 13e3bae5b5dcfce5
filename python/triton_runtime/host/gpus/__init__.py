"""The GPUs that NVML or nvidia-smi reports, and those that CUDA_VISIBLE_DEVICES leaves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

MIB = 2**20


@dataclass(frozen=True)
class Slice:
    """A MIG device."""

    names: tuple[str, ...]
    """Its UUID, and the older form with the ids of its instances."""
    memory_total_mib: int | None = None
    memory_free_mib: int | None = None


@dataclass(frozen=True)
class Gpu:
    """A figure is None where the card does not report it."""

    index: int
    uuid: str | None = None
    name: str | None = None
    memory_total_mib: int | None = None
    memory_free_mib: int | None = None
    temperature_c: int | None = None
    utilization_pct: int | None = None
    pstate: str | None = None
    clocks_event_reasons_active: str | None = None
    slices: Sequence[Slice] = ()
    fault: str | None = None
    """Why it cannot be reached, if it cannot."""
    capability: tuple[int, int] | None = None
    processes: Sequence[tuple[int, int]] = ()
    """The pid and the MiB of each, where the driver tells."""


def _matches(entry: str, gpus: Sequence[Gpu]) -> Iterator[Gpu]:
    """A UUID may be cut short. A slice has its own memory, and the rest from its card."""
    for gpu in gpus:
        if entry.isascii() and entry.isdigit():
            yield from [gpu] * (int(entry) == gpu.index)
        elif entry.startswith("GPU-") and (gpu.uuid or "").startswith(entry):
            yield gpu
        for part in gpu.slices if entry.startswith("MIG-") else ():
            if part.names[0].startswith(entry) or entry in part.names:
                total, free = part.memory_total_mib, part.memory_free_mib
                yield replace(gpu, uuid=entry, memory_total_mib=total, memory_free_mib=free)


def by_name(gpus: Sequence[Gpu]) -> dict[int | str, Gpu]:
    """Each card by its index and by its UUID, and each slice by its names."""
    slices = (name for gpu in gpus for part in gpu.slices for name in part.names)
    cards: dict[int | str, Gpu] = {
        n: gpu for gpu in gpus for n in (gpu.index, gpu.uuid) if n is not None
    }
    return cards | {name: found for name in slices for found in _matches(name, gpus)}


def devices_of(gpu: Gpu) -> list[int | str]:
    """What CUDA can be given of it."""
    return [part.names[0] for part in gpu.slices] or [gpu.index]


def hides_all(listed: str | None) -> bool:
    """Whether the user has chosen to run on the CPU."""
    return listed is not None and listed.split(",")[0].strip().lower() in ("", "-1", "none")


def select_visible(gpus: Sequence[Gpu], listed: str | None) -> tuple[list[Gpu], str | None]:
    """The visible GPUs, and the entry that ends the list by naming no single device."""
    if listed is None:
        return list(gpus), None
    chosen: list[Gpu] = []
    for entry in filter(None, map(str.strip, listed.split(","))):
        found = list(_matches(entry, gpus))
        if len(found) != 1:
            return chosen, None if entry == "-1" else entry
        if found[0] in chosen:
            return [], entry  # With a repeated device, CUDA does not start at all.
        chosen += found
    return chosen, None
