"""Take the Python backend out of NVIDIA's wheel, mended, with a stub for each Python and numpy."""

import sys
import zipfile
from pathlib import Path
from typing import Any

from triton_build import BuildError
from triton_build.elf import Toolchain, relocate
from triton_build.tree import record
from triton_runtime.base.errors import Error
from triton_runtime.host.mends import NUMPY_MAJORS, mended_library, mended_stub

STUB = "triton_python_backend_stub"


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)


def _extract(out: Path, wheel: zipfile.Path, toolchain: Toolchain, server: Path) -> None:
    root = wheel / "pytriton/tritonserver"
    stubs = {
        (home.name, major): mended_stub(f"{home.name}/{STUB}", (home / STUB).read_bytes(), major)
        for home in (root / "python_backend_stubs").iterdir()
        for major in NUMPY_MAJORS
    }
    for file in (root / "backends/python").iterdir():
        content = file.read_bytes()
        _write(
            out / file.name, mended_library(file.name, content) if file.suffix == ".so" else content
        )
    ours = f"3.{sys.version_info.minor}"
    _write(out / STUB, stubs[ours, 1])
    _write(out / "numpy2" / STUB, stubs[ours, 2])
    relocate(out, toolchain, [server])

    # These are not relocated, because they run on the libraries of a model's own environment.
    for (python, major), content in stubs.items():
        _write(out / f"portable/{python}-numpy{major}" / STUB, content)
    for file in (wheel / "nvidia_pytriton.libs").iterdir():
        if file.name.startswith("libcudart"):
            _write(out / "portable/lib" / file.name, file.read_bytes())


def build(
    out: Path,
    archive: str,
    toolchain: dict[str, Any],
    server: str,
    components: list[dict[str, str]],
) -> None:
    try:
        _extract(out, zipfile.Path(archive), Toolchain(**toolchain), Path(server))
    except Error as error:
        raise BuildError(str(error)) from None
    record(out, components)
