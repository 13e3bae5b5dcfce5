"""Whether the visible GPUs are fit to start on."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from triton_runtime.base.errors import Error, Problems
from triton_runtime.base.text import Json
from triton_runtime.host.cuda import Driver, judge
from triton_runtime.host.driver import CUDA
from triton_runtime.host.gpus import Gpu, hides_all, select_visible
from triton_runtime.host.gpus.read import NoAnswer, read_gpus
from triton_runtime.settings import Gpus

log = logging.getLogger(__name__)

SKIP = "TRITON_SKIP_GPU_CHECK=1"
NOT_IN_JSON = ("uuid", "slices", "fault", "capability", "processes")


def _read(
    driver: Mapping[str, Path], environment: Mapping[str, str]
) -> tuple[str, list[Gpu]] | None:
    """None if there is nothing to ask."""
    try:
        return read_gpus(driver, environment)
    except Error as error:
        if isinstance(error, NoAnswer) and CUDA in driver:
            raise Error(
                f"the CUDA driver is installed, but no GPU answers ({error}). "
                f"Repair the driver or the container's devices, or set {SKIP}."
            ) from None
        log.warning("GPUs were not checked: %s. %s silences this.", error, SKIP)
        return None


def _excesses(gpu: Gpu, settings: Gpus) -> Iterator[tuple[str, str]]:
    total, free = gpu.memory_total_mib, gpu.memory_free_mib
    used = 100 * (total - free) / total if total and free is not None else None
    readings = {
        "memory": (used, "%", "GPU_WARN_PCT", settings.memory_limit),
        "temperature": (gpu.temperature_c, " C", "MAX_GPU_TEMP_C", settings.temperature_limit),
        "utilization": (gpu.utilization_pct, "%", "MAX_GPU_UTIL_PCT", settings.utilization_limit),
    }
    for name, (value, unit, variable, limit) in readings.items():
        if value is not None and value > limit:
            yield name, f"{name} is at {value:.4g}{unit}, over TRITON_{variable}={limit:g}"


def _choose(gpus: list[Gpu], settings: Gpus) -> list[Gpu]:
    if not gpus:
        raise Error(f"the driver sees no GPU. Give the container its devices, or set {SKIP}.")
    chosen, stray = select_visible(gpus, settings.visible)
    if stray:
        indices = ", ".join(str(gpu.index) for gpu in gpus)
        line = (
            f"CUDA_VISIBLE_DEVICES has {stray!r}, which is repeated or names no single GPU, so "
            f"CUDA would see {len(chosen)}. Use {indices}, or a UUID from nvidia-smi -L."
        )
        if not chosen:
            raise Error(line)
        log.warning("%s", line)
    is_mixed = len({gpu.name for gpu in gpus if gpu.name}) > 1
    is_by_index = (settings.visible or "").strip()[:1].isdigit()
    if is_mixed and is_by_index and settings.order != "PCI_BUS_ID":
        log.warning("CUDA may number mixed GPUs otherwise. Set CUDA_DEVICE_ORDER=PCI_BUS_ID.")
    return chosen


def _judge(gpu: Gpu, settings: Gpus, problems: Problems) -> Json:
    title, warnings = f"GPU {gpu.index}" + (f" ({gpu.name})" if gpu.name else ""), []
    if gpu.fault:
        problems.add(f"{title}: {gpu.fault}. Leave it out of CUDA_VISIBLE_DEVICES, or repair it.")
    elif gpu.memory_total_mib:
        log.info("%s: %s of %s MiB free", title, gpu.memory_free_mib, gpu.memory_total_mib)
    for condition, text in _excesses(gpu, settings):
        if condition in settings.fail_on:
            problems.add(f"{title}: {text}. Raise that, or change TRITON_GPU_FAIL_ON.")
        else:
            log.warning("%s: %s.", title, text)
            warnings.append(text)
    shown = {name: value for name, value in asdict(gpu).items() if name not in NOT_IN_JSON}
    return shown | {"warnings": warnings}


def _warn_of_misfits(homes: Mapping[str, Path], driver: Driver | None, cards: list[Gpu]) -> None:
    """The server may still start, since its models may all be for the CPU."""
    for verdict in (judge(name, home, driver, cards) for name, home in homes.items()):
        if verdict.is_fault:
            log.warning("the %s backend cannot use the GPU: %s", verdict.backend, verdict.remark)


def check(
    settings: Gpus,
    driver: Mapping[str, Path],
    homes: Mapping[str, Path],
    environment: Mapping[str, str],
) -> Json:
    """The GPUs' part of the report. `homes` are the backends' directories."""
    is_wanted = not (settings.skip or hides_all(settings.visible))
    if not (is_wanted and (found := _read(driver, environment))):
        return {"gpu_check_source": "skipped", "gpus": []}
    source, gpus = found
    # The server's own environment has our default.
    settings = replace(settings, order=settings.order or environment.get("CUDA_DEVICE_ORDER"))
    problems, chosen = Problems(), _choose(gpus, settings)
    judged = [_judge(gpu, settings, problems) for gpu in chosen]
    problems.raise_any()
    _warn_of_misfits(homes, Driver.among(driver), chosen)
    return {"gpu_check_source": source, "gpus": judged}
