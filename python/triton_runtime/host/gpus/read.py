"""Asking the first source that answers."""

import shutil
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.host.driver import NVML, find_libraries
from triton_runtime.host.gpus import Gpu, hides_all, select_visible, smi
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
    """It finds the driver at its first use, and takes any failure for a host with no GPU."""
    driver = cache(partial(find_libraries, settings.library_path))

    def read() -> list[Gpu]:
        try:
            return read_gpus(driver(), environment)[1]
        except Error:
            return []

    return read


def visible_gpu_reader(settings: Gpus, environment: Mapping[str, str]) -> Callable[[], list[Gpu]]:
    """Of those that a server with these settings can use."""
    read = gpu_reader(settings, environment)
    is_hidden = settings.skip or hides_all(settings.visible)
    return lambda: [] if is_hidden else select_visible(read(), settings.visible)[0]
