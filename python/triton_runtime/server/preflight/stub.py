"""What the Python stub needs. Without it Triton hangs, or is ready and answers with errors."""

import logging
import os
import re
import shutil
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import size_text
from triton_runtime.base.process import Command, in_background
from triton_runtime.host.installation import STUB
from triton_runtime.host.stubs import SHARED_MEMORY
from triton_runtime.repository.target import Version
from triton_runtime.settings import Preflight

log = logging.getLogger(__name__)

SECONDS = 30
REGION_BYTES = 2**20
COMFORTABLE_BYTES = 128 * 2**20
LAST_KNOWN_TO_NEED_NUMPY_1: Version = (2, 66)
SKIP = "or set TRITON_SKIP_STUB_CHECK=1"
ENLARGE = "Enlarge it (docker run --shm-size, or an emptyDir with medium: Memory)"


@dataclass(frozen=True)
class StubNeeds:
    trial: Future[None] | None
    """From `begin_trial`."""
    shared_bytes: int = REGION_BYTES
    """What the stubs take as they start."""


def is_installed(backends: Path) -> bool:
    return (backends / "python/libtriton_python.so").exists()


def _last_line(said: str) -> str:
    return (said or "no output").splitlines()[-1].rstrip(".")


def _try_stub(backend: Path, version: Version, environment: Mapping[str, str]) -> None:
    stub = backend / STUB
    # Given no arguments, a stub that can start says so and exits.
    _, said = Command([stub], environment).attempt(SECONDS)
    if not re.search(r"Expected \d+ arguments", said):
        raise Error(f"{stub} cannot start: {_last_line(said)}. Reinstall the backend, {SKIP}.")

    search_path = f"{backend}/stub-env/bin:{environment.get('PATH', os.defpath)}"
    python = shutil.which("python3", path=search_path) or "python3"
    # The stub takes no modules from PYTHONPATH or the working directory.
    code = "import sys; del sys.path[0]; import numpy; print('numpy', numpy.__version__)"
    _, said = Command([python, "-EB", "-c", code], environment).attempt(SECONDS)
    found = re.search(r"(?m)^numpy ((\d+)\S*)$", said)
    takes_numpy_2 = (backend / "stub-env/bin/numpy2" / STUB).exists()
    fix = f"Install numpy{'' if takes_numpy_2 else '<2'} for it, {SKIP}."
    if not found:
        raise Error(f"the stub's Python, {python}, cannot import numpy: {_last_line(said)}. {fix}")
    if found[2] != "1" and not takes_numpy_2:
        line = f"the stub's Python, {python}, has numpy {found[1]}, with which every answer fails."
        if version <= LAST_KNOWN_TO_NEED_NUMPY_1:
            raise Error(f"{line} {fix}")
        log.warning("%s That holds at least up to Triton 2.66.", line)


def begin_trial(
    backends: Path, version: Version, settings: Preflight, environment: Mapping[str, str]
) -> Future[None] | None:
    """In the background, since it takes as long as the rest of the checks."""
    if settings.skip_stub or not is_installed(backends):
        return None
    return in_background(partial(_try_stub, backends / "python", version, environment))


def shared_memory_warning(needs: StubNeeds) -> str | None:
    """Raises Error if no stub could start."""
    if not (SHARED_MEMORY.is_dir() and os.access(SHARED_MEMORY, os.W_OK)):
        raise Error(f"{SHARED_MEMORY} is missing or read-only. Mount a tmpfs there.")
    usage = shutil.disk_usage(SHARED_MEMORY)
    if not usage.total:
        return None  # It has no limit.
    state = f"{SHARED_MEMORY} has {size_text(usage.free)} free"
    if usage.free < needs.shared_bytes:
        raise Error(f"{state}, and the stubs need {size_text(needs.shared_bytes)}. {ENLARGE}.")
    if usage.free < needs.shared_bytes + COMFORTABLE_BYTES:
        effect = "Requests and answers pass through it, so large ones fail"
        return f"{state}. {effect}. {ENLARGE}."
    return None
