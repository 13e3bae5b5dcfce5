"""Asking NVIDIA's management library."""

import ctypes
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pynvml

from triton_runtime.base.errors import Error
from triton_runtime.host.gpus import MIB, Gpu, Slice

UNKNOWN_PSTATE = 32


def _field(read: Callable[..., Any], *arguments: object) -> Any:
    """None for what this card, driver or user cannot have."""
    try:
        return read(*arguments)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
            raise
        return None


def _memory(device: object) -> tuple[int | None, int | None]:
    memory = _field(pynvml.nvmlDeviceGetMemoryInfo, device)
    return (memory.total // MIB, memory.free // MIB) if memory else (None, None)


def _slices(card: object, uuid: str) -> Iterator[Slice]:
    for index in range(_field(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0):
        if device := _field(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, index):
            instance = _field(pynvml.nvmlDeviceGetGpuInstanceId, device)
            compute = _field(pynvml.nvmlDeviceGetComputeInstanceId, device)
            own = _field(pynvml.nvmlDeviceGetUUID, device) or ""
            yield Slice((own, f"MIG-{uuid}/{instance}/{compute}"), *_memory(device))


def _clock_reasons(card: object) -> str | None:
    reasons = _field(pynvml.nvmlDeviceGetCurrentClocksEventReasons, card)
    if reasons is None:  # Drivers before 535 have only the old name.
        reasons = _field(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, card)
    return None if reasons is None else f"0x{reasons:016X}"


def _processes(card: object) -> list[tuple[int, int]]:
    running = _field(pynvml.nvmlDeviceGetComputeRunningProcesses, card) or ()
    return [(one.pid, one.usedGpuMemory // MIB) for one in running if one.usedGpuMemory]


def _gpu(index: int) -> Gpu:
    try:
        card = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = _field(pynvml.nvmlDeviceGetUUID, card)
        load = _field(pynvml.nvmlDeviceGetUtilizationRates, card)
        pstate = _field(pynvml.nvmlDeviceGetPerformanceState, card)
        return Gpu(
            index,
            uuid,
            _field(pynvml.nvmlDeviceGetName, card),
            *_memory(card),
            _field(pynvml.nvmlDeviceGetTemperature, card, pynvml.NVML_TEMPERATURE_GPU),
            load and load.gpu,
            None if pstate in (None, UNKNOWN_PSTATE) else f"P{pstate}",
            _clock_reasons(card),
            list(_slices(card, uuid)),
            capability=_field(pynvml.nvmlDeviceGetCudaComputeCapability, card),
            processes=_processes(card),
        )
    except pynvml.NVMLError as error:
        return Gpu(index, fault=str(error))


def read_gpus(library: Path) -> list[Gpu]:
    try:
        ctypes.CDLL(str(library))  # pynvml asks by name, which then finds this one.
        pynvml.nvmlInit()
        try:
            return list(map(_gpu, range(pynvml.nvmlDeviceGetCount())))
        finally:
            pynvml.nvmlShutdown()
    except (OSError, pynvml.NVMLError) as error:
        raise Error(f"NVML: {error}") from None
