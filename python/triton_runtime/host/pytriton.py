"""NVIDIA's binaries where pip put them, for installs made without Nix."""

import importlib.util
import sys
import sysconfig
from pathlib import Path

from triton_runtime.base.errors import Error

PYTHON = f"3.{sys.version_info.minor}"


def find_root() -> Path | None:
    """The directory with `bin/tritonserver`, if the wheel is installed."""
    spec = importlib.util.find_spec("pytriton")
    if spec is None or spec.origin is None:
        return None
    root = Path(spec.origin).with_name("tritonserver")
    return root if root.is_dir() else None


def require_supported_python() -> None:
    if sys.version_info >= (3, 13):
        raise Error(
            f"Triton cannot run on Python {PYTHON}: its stub needs numpy 1, which ends at 3.12. "
            "Install '.[server]' in a Python 3.12 venv, or run scripts/demo, which fetches one."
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
