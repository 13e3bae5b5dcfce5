"""Asking the first source that answers."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.host.driver import NVML, find_libraries
from triton_runtime.host.gpus import Gpu, smi
from triton_runtime.settings import Gpus


class NoAnswer(Error):
    """There was something to ask, and it failed."""


def read_gpus(driver: Mapping[str, Path], environment: Mapping[str, str]) -> tuple[str, list[Gpu]]:
    """The source's name, and every GPU on the host."""
    failures = []
    if NVML in driver:
        from triton_runtime.host.gpus import nvml

        try:
            return "nvml", nvml.read_gpus(driver[NVML])
        except Error as error:
            failures.append(str(error))
    if program := shutil.which("nvidia-smi", path=environment.get("PATH")):
        try:
            return "nvidia-smi", smi.read_gpus(program, environment)
        except Error as error:
            failures.append(str(error))
    raise NoAnswer("; ".join(failures)) if failures else Error("there is no NVML and no nvidia-smi")


def gpu_reader(settings: Gpus, environment: Mapping[str, str]) -> Callable[[], list[Gpu]]:
    """It finds the driver once, and takes any failure for a host with no GPU."""
    driver = find_libraries(settings.library_path)

    def read() -> list[Gpu]:
        try:
            return read_gpus(driver, environment)[1]
        except Error:
            return []

    return read
