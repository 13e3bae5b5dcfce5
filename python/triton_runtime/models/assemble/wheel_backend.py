"""The Python backend of a pip install, laid out as triton_build.python_backend lays out Nix's."""

import os
import site
import sys
from pathlib import Path

from triton_runtime.host import pytriton
from triton_runtime.host.installation import BUNDLED, STUB
from triton_runtime.models.store.shelf import Copy, File, Link, Tree


def _lines(*lines: str) -> File:
    return File(os.fsencode("".join(f"{line}\n" for line in lines)))


def python_backend_from_wheel(root: Path) -> Tree:
    """The stub gets the packages of the Python that is running us."""
    pytriton.require_supported_python()
    libpython = pytriton.find_libpython()
    interpreter = Path(sys.executable).resolve()
    installed = {*site.getsitepackages(), site.getusersitepackages()}
    site_packages = f"stub-env/lib/python{pytriton.PYTHON}/site-packages"
    utilities = "triton_python_backend_utils.py"
    return {
        "libtriton_python.so": Copy.of(root / "backends/python/libtriton_python.so"),
        utilities: Link(root / "backends/python" / utilities),
        STUB: File((BUNDLED / "stub" / STUB).read_bytes(), executable=True),
        f"stub-env/bin/{STUB}": Link(root / "python_backend_stubs" / pytriton.PYTHON / STUB),
        "stub-env/bin/python3": Link(interpreter),
        f"stub-env/lib/{libpython.name}": Link(libpython),
        "stub-env/pyvenv.cfg": _lines(
            f"home = {Path(sys.base_prefix, 'bin')}", "include-system-site-packages = false"
        ),
        "stub-env/python-path.txt": _lines(*(path for path in sys.path if path in installed)),
        site_packages: Link(BUNDLED / "stub/site-packages"),
    }
