"""Lay out `backends/python`: NVIDIA's library, and its stub in an environment of its own."""

import sys
from pathlib import Path
from typing import Any

from triton_build.bytecode import precompile
from triton_build.tree import add_wheels, copy, link, write

STUB = "triton_python_backend_stub"


def build(
    out: Path,
    binaries: str,
    stub: str,
    python: str,
    bash: str,
    wheels: list[str],
    toolchain: dict[str, Any],
    locale: str,
) -> None:
    backend = out / "backends/python"
    # Copies, because Triton refuses a library that is a link out of its directory.
    for name in ("libtriton_python.so", "triton_python_backend_utils.py"):
        copy(Path(binaries, name), backend / name)
    _shebang, *launcher = Path(stub, STUB).read_text(encoding="utf-8").splitlines()
    write(backend / STUB, [f"#!{bash}", *launcher], executable=True)

    environment = backend / "stub-env"
    config = [f"home = {Path(python).parent}", "include-system-site-packages = false"]
    write(environment / "pyvenv.cfg", config)
    link(environment / "bin/python3", python)
    link(environment / "bin/bash", bash)
    link(environment / "bin" / STUB, Path(binaries, STUB))
    copy(Path(stub, "launcher"), environment / "launcher")
    link(environment / "locale/C.utf8", locale)
    # An image has only its one stub, which needs the image's own loader.
    if Path(binaries, "portable").is_dir():
        link(environment / "bin/numpy2", Path(binaries, "numpy2"))
        link(environment / "portable", Path(binaries, "portable"))
        write(environment / "loader.txt", [toolchain["loader"], *toolchain["libraries"]])
    library = environment / f"lib/python3.{sys.version_info.minor}"
    copy(Path(stub, "site-packages"), library / "site-packages")
    add_wheels(environment, wheels)
    precompile(backend)
