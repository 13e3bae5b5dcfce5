"""NVIDIA's binaries where pip put them, for installs made without Nix."""

import importlib.util
import sys
import sysconfig
from pathlib import Path

from triton_runtime.base.errors import Error

# Only a wheel has this. See `packages` in pyproject.toml.
BUNDLED = Path(__file__).parents[1] / "bundled"
PYTHON = f"3.{sys.version_info.minor}"


def find_root() -> Path | None:
    """The directory with `bin/tritonserver`: in NVIDIA's wheel if that is installed, or in ours.

    Ours counts only with the `server` extra, since without it the host has a server of its own.
    """
    spec = importlib.util.find_spec("pytriton")
    roots = [Path(spec.origin).with_name("tritonserver")] if spec and spec.origin else []
    if importlib.util.find_spec("onnxruntime"):
        roots.append(BUNDLED / "nvidia/pytriton/tritonserver")
    return next(filter(Path.is_dir, roots), None)


def require_supported_python(root: Path) -> None:
    if not (root / "python_backend_stubs" / PYTHON).is_dir():
        raise Error(
            f"Triton has no stub for Python {PYTHON}. Install '.[server]' with Python 3.11 to "
            "3.13, or use scripts/run, which fetches one."
        )


def find_libpython() -> Path:
    """The shared library that the stub embeds. Many builds of Python don't use it themselves."""
    name = f"libpython{PYTHON}.so.1.0"
    configured = Path(sysconfig.get_config_var("LIBDIR") or sys.base_prefix)
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    for directory in (Path(sys.base_prefix, "lib"), configured, configured / multiarch):
        if (directory / name).is_file():
            return directory / name
    raise Error(
        f"Triton's stub needs {name}, and the Python in {sys.base_prefix} has none. "
        f"Install it (apt install libpython{PYTHON}, or conda install libpython), "
        "or use a Python built with --enable-shared."
    )
