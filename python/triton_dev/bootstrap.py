"""From a bare `python3` to one that can download: pip, py-rattler and rich, pinned by hash."""

import hashlib
import importlib.util
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from triton_dev import CACHE, CHECKOUT, pins
from triton_dev.script import say
from triton_runtime.base.files import locked
from triton_runtime.base.process import Command


def cached(name: str, key: object, create: Callable[[Path], None]) -> Path:
    """A directory that `create` fills once for each `key`.

    Environments record their own path, so each is made in place and then marked as whole.
    """
    directory = CACHE / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}"
    marker = directory / ".complete"
    with locked(CACHE / f"{name}.lock"):
        if not marker.exists():
            say(f"Setting up {directory}")
            shutil.rmtree(directory, ignore_errors=True)
            create(directory)
            marker.touch()
    return directory


def pip(python: Path, *arguments: str | Path) -> Command:
    """Pip with the user's own index and certificate settings, but none that redirect installs."""
    redirects = ("PIP_PREFIX", "PIP_TARGET", "PIP_USER", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if name not in redirects}
    options = ["--disable-pip-version-check", "--no-input"]
    return Command([python, "-m", "pip", *options, *arguments], environment)


def install_wheels(installer: Path, venv: Path, wheels: list[pins.Pin]) -> None:
    """Install exactly these wheels in `venv`, using the pip of the Python `installer`."""
    requirements = venv / "requirements.txt"
    requirements.write_text("".join(map(pins.requirement, wheels)))
    options = ["--quiet", "--no-deps", "--require-hashes", "--only-binary=:all:"]
    target = [] if installer.is_relative_to(venv) else [f"--python={venv}/bin/python"]
    pip(installer, *target, "install", *options, "-r", requirements).output()


def activate() -> Path:
    """Make the bootstrap wheels importable in this process, and return a Python that has pip."""
    wheels = pins.wheels(["bootstrap"])

    def create(venv: Path) -> None:
        if importlib.util.find_spec("ensurepip") is None:
            Command([CHECKOUT / "scripts/apt-install", "python3-venv", "ca-certificates"]).output()
        Command([sys.executable, "-m", "venv", venv]).output()
        install_wheels(venv / "bin/python", venv, wheels)

    venv = cached("bootstrap", (sys.base_prefix, sys.version, wheels), create)
    site_packages = str(next(venv.glob("lib/python3*/site-packages")))
    if site_packages not in sys.path:
        sys.path.insert(0, site_packages)
    return venv / "bin/python"
