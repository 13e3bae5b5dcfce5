"""The Python backend of a pip install, laid out as triton_build.python_backend lays out Nix's."""

import itertools
import os
import site
import sys
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.files import stamp
from triton_runtime.host import pytriton
from triton_runtime.host.installation import STUB
from triton_runtime.host.pytriton import BUNDLED
from triton_runtime.models.store.shelf import Copy, File, Link, Tree


def _lines(*lines: str) -> File:
    return File(os.fsencode("".join(f"{line}\n" for line in lines)))


@dataclass(frozen=True)
class _Mended(Copy):
    """Made only when the backend is, because every activation compares these entries."""

    numpy_major: int | None
    """None for the backend's library."""
    mends_stamp: str

    def create(self, path: Path) -> None:
        from triton_runtime.host import mends

        name, original = str(self.source), self.source.read_bytes()
        if self.numpy_major is None:
            content = mends.mended_library(name, original)
        else:
            content = mends.mended_stub(name, original, self.numpy_major)
        File(content, executable=True).create(path)


def _mended(source: Path, numpy_major: int | None = None) -> _Mended:
    mends = Path(pytriton.__file__).with_name("mends.py")
    return _Mended(source, stamp(source.stat()), numpy_major, stamp(mends.stat()))


def _portable_stubs(root: Path) -> Tree:
    """For each Python and numpy, since a model may bring any."""
    (cuda,) = root.parents[1].glob("nvidia_pytriton.libs/libcudart-*")
    stubs: Tree = {
        f"stub-env/portable/{stub.parent.name}-numpy{major}/{STUB}": _mended(stub, major)
        for stub in root.glob(f"python_backend_stubs/*/{STUB}")
        for major in (1, 2)
    }
    return stubs | {f"stub-env/portable/lib/{cuda.name}": Link(cuda)}


def python_backend_from_wheel(root: Path) -> Tree:
    """The stub gets the packages of the Python that is running us."""
    pytriton.require_supported_python(root)
    libpython = pytriton.find_libpython()
    interpreter = Path(sys.executable).resolve()
    installed = {*site.getsitepackages(), site.getusersitepackages()}
    # The rest come from .pth files, and one may hold the numpy that the stub must suit.
    packages = itertools.dropwhile(lambda path: path not in installed, sys.path)
    site_packages = f"stub-env/lib/python{pytriton.PYTHON}/site-packages"
    utilities = "triton_python_backend_utils.py"
    is_conda = Path(sys.base_prefix, "conda-meta").is_dir()
    own = f"portable/{pytriton.PYTHON}"
    return _portable_stubs(root) | {
        "libtriton_python.so": _mended(root / "backends/python/libtriton_python.so"),
        utilities: Link(root / "backends/python" / utilities),
        STUB: File((BUNDLED / "stub" / STUB).read_bytes(), executable=True),
        f"stub-env/bin/{STUB}": Link(f"../{own}-numpy1/{STUB}"),
        f"stub-env/bin/numpy2/{STUB}": Link(f"../../{own}-numpy2/{STUB}"),
        "stub-env/launcher": Link(BUNDLED / "stub/launcher"),
        "stub-env/locale/C.utf8": Link("/usr/lib/locale/C.utf8"),
        "stub-env/bin/python3": Link(interpreter),
        f"stub-env/lib/{libpython.name}": Link(libpython),
        "stub-env/pyvenv.cfg": _lines(
            f"home = {Path(sys.base_prefix, 'bin')}", "include-system-site-packages = false"
        ),
        # Conda's libraries find each other by a path in its python3, which the stub lacks.
        "stub-env/library-path.txt": _lines(*([f"{sys.base_prefix}/lib"] if is_conda else ())),
        "stub-env/python-path.txt": _lines(*packages),
        site_packages: Link(BUNDLED / "stub/site-packages"),
    }
