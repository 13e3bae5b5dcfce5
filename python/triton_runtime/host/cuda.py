"""What the driver offers, and whether an installed backend's CUDA libraries can use it."""

import ctypes
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.host.driver import CUDA
from triton_runtime.host.gpus import Gpu
from triton_runtime.repository.backends import backend_named
from triton_runtime.repository.engines import GpuBuild, GpuEngine, gpu_builds, is_packaged

PACKAGED_CUDA = 13
"""The major version that our own packages are built for."""
# By CUDA's major version.
LEAST_DRIVERS = {12: 525, 13: 580}
LEAST_CAPABILITIES = {12: (5, 0), 13: (7, 5)}
UVM = Path("/dev/nvidia-uvm")
START_FIXES = {
    100: "Give the container its devices, and check CUDA_VISIBLE_DEVICES.",
    802: "Start nvidia-fabricmanager.",
    803: "The kernel's module is of another version than this library. Reboot.",
}


@dataclass(frozen=True)
class Driver:
    library: Path
    version: str | None
    cuda: tuple[int, int] | None
    """The newest CUDA that it runs."""

    @classmethod
    def among(cls, libraries: Mapping[str, Path]) -> "Driver | None":
        """Neither figure needs a card."""
        if (library := libraries.get(CUDA)) is None:
            return None
        named, number = re.search(r"\d+\.\d[\d.]*$", library.resolve().name), ctypes.c_int()
        with suppress(OSError, AttributeError):
            ctypes.CDLL(str(library)).cuDriverGetVersion(ctypes.byref(number))
        cuda = (number.value // 1000, number.value % 1000 // 10) if number.value else None
        return cls(library, named[0] if named else None, cuda)

    def why_it_cannot_start(self) -> str | None:
        """It takes a second on a large host, and starts threads."""
        try:
            library, name = ctypes.CDLL(str(self.library)), ctypes.c_char_p()
            if not (code := library.cuInit(0)):
                return None
            library.cuGetErrorName(code, ctypes.byref(name))
        except (OSError, AttributeError) as error:
            return f"{error}. Install the driver again."
        usual = "See dmesg." if UVM.exists() else f"{UVM} is missing. Run nvidia-modprobe -u -c 0."
        return f"{(name.value or b'error').decode()} ({code}). {START_FIXES.get(code, usual)}"


def _misfits(build: GpuBuild, driver: Driver, cards: Sequence[Gpu]) -> Iterator[str]:
    title = f"its {build.engine.name}"
    if driver.cuda and build.cuda and driver.cuda[0] < build.cuda:
        least = LEAST_DRIVERS.get(build.cuda)
        yield (
            f"{title} needs CUDA {build.cuda}, and the driver has {driver.cuda[0]}. "
            f"Install {f'driver {least} or later' if least else 'a later driver'}."
        )
    least_capability = LEAST_CAPABILITIES.get(build.cuda or 0, (0, 0))
    for card in cards:
        if card.capability and (
            card.capability < least_capability or card.capability[0] in build.engine.lacks
        ):
            yield (
                f"{title} has no code for GPU {card.index}, of compute capability "
                f"{'.'.join(map(str, card.capability))}. Use another GPU, or KIND_CPU."
            )


def why_package_has_no_gpu(
    engine: GpuEngine, driver: Driver | None, cards: Sequence[Gpu]
) -> str | None:
    """Return why our CUDA build of this engine could not use these GPUs, or None if it could."""
    if driver is None:
        return "this host has no NVIDIA driver."
    if not cards:
        return "the driver shows no GPU."
    return next(_misfits(GpuBuild(engine, PACKAGED_CUDA), driver, cards), None)


@dataclass(frozen=True)
class Verdict:
    backend: str
    uses_gpu: bool | None
    """None if that is up to its models, or to a build that is not ours."""
    remark: str
    is_fault: bool = False
    """Whether it was built for a GPU, and cannot use this host's."""


def judge(name: str, home: Path, driver: Driver | None, cards: Sequence[Gpu]) -> Verdict:
    backend = backend_named(name)
    if name == "python":
        return Verdict(name, None, "each model brings its own libraries.")
    if not backend.is_python_based(home):
        return Verdict(name, None, "it is compiled, and its maker says which GPUs it takes.")
    if name == "vllm" and not is_packaged(home):
        return Verdict(name, None, "its engine is the one that TRITON_VLLM_PYTHON names.")
    if not backend.engines:
        return Verdict(name, False, "it runs only on the CPU.")
    if not (builds := gpu_builds(home, backend.engines)):
        with_cuda = f"a build of {backend.engines[-1].name} that has"
        wanted = backend.cuda_package if is_packaged(home) else with_cuda
        return Verdict(name, False, f"it has no CUDA. For a GPU, install {wanted}.")
    if driver is None:
        return Verdict(name, False, "there is no driver.")
    if misfit := next((line for one in builds for line in _misfits(one, driver, cards)), None):
        return Verdict(name, False, misfit, is_fault=True)
    if not cards:
        return Verdict(name, False, "the driver suits it, and there is no GPU.")
    described = (f"{one.engine.name} for CUDA {one.cuda or ''}".rstrip() for one in builds)
    return Verdict(name, True, f"it has {' and '.join(described)}.")
