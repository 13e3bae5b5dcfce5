"""Package a backend, Python-based or compiled, as `backends/NAME`."""

from pathlib import Path
from typing import Any

from triton_build import BuildError
from triton_build.bytecode import precompile
from triton_build.elf import Toolchain, relocate
from triton_build.tree import add_wheels, copy, write


def build(
    out: Path,
    name: str,
    directory: str,
    source: str,
    wheels: list[str],
    child_wheels: list[str],
    toolchain: dict[str, Any],
    providers: list[str],
    optional: list[str],
) -> None:
    if not any(Path(source, entry).exists() for entry in ("model.py", f"libtriton_{name}.so")):
        raise BuildError(
            f"the backend {name} has neither model.py nor libtriton_{name}.so. "
            "Set src to the directory that holds one. A flake sees only files that git tracks."
        )
    backend = out / "backends" / directory
    copy(Path(source), backend)
    add_wheels(backend, wheels)
    if child_wheels:
        write(backend / "child-python-path.txt", child_wheels)
    # The server has loaded its own library by the time that it opens a backend.
    relocate(backend, Toolchain(**toolchain), map(Path, providers), ["libtritonserver*", *optional])
    precompile(backend)
