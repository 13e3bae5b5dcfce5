"""Asking the first source that answers."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.host.driver import NVML
from triton_runtime.host.gpus import Gpu, smi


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


def gpus_or_none(driver: Mapping[str, Path], environment: Mapping[str, str]) -> list[Gpu]:
    try:
        return read_gpus(driver, environment)[1]
    except Error:
        return []
