"""Pinned environments outside Nix: Python 3.12, the linters, and this project in a venv.

As a program, it sets up what scripts/test needs and prints the directories to put on PATH.
"""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from triton_dev import CHECKOUT, bootstrap, pins
from triton_runtime.base.files import locked, stamp
from triton_runtime.base.process import Command
from triton_wheel import MANUAL, WITHOUT_SERVER

TEST_GROUPS = ("bootstrap", "test")
# What our wheel is built from, beside the manual.
WHEEL_SOURCES = (
    *("pyproject.toml", "python/triton_wheel.py", "python/triton_backend/**/*"),
    *("python/triton_runtime/**/*", "backends/**/*", "models/**/*", "stub/**/*", "template/**/*"),
)


def conda_prefix(name: str, packages: Sequence[pins.Pin] = ()) -> Path:
    """With these packages, or else those of this environment in nix/pins/conda.json."""
    packages = packages or pins.read(pins.CONDA)["environments"][name]

    def create(prefix: Path) -> None:
        bootstrap.activate()
        from triton_dev import conda

        conda.install(packages, prefix)

    return bootstrap.cached(name, packages, create)


def venv(name: str, wheels: list[pins.Pin], base: Path | None = None) -> Path:
    """Exactly these wheels, private to this checkout, on the pinned Python or a conda prefix."""
    python = (base or conda_prefix("python")) / "bin/python3"
    options = ["--without-pip", *(["--system-site-packages"] if base else [])]

    def create(directory: Path) -> None:
        Command([python, "-m", "venv", *options, directory]).output()
        bootstrap.install_wheels(bootstrap.activate(), directory, wheels)

    return bootstrap.cached(name, (CHECKOUT, python, wheels), create)


def _source_stamp() -> str:
    """Return a hash that changes whenever a file of our wheel does."""
    digest = hashlib.sha256()
    for pattern in (*WHEEL_SOURCES, *MANUAL):
        for file in sorted(CHECKOUT.glob(pattern)):
            if file.is_file() and file.parent.name != "__pycache__":
                digest.update(os.fsencode(f"{file}\0{stamp(file.stat())}\0"))
    return digest.hexdigest()


def _install_project(directory: Path) -> Path:
    """Install the checkout as it is now. NVIDIA's wheel is there already, so ours has no server.

    An unchanged checkout is not installed again, since a server may be running from those files.
    """
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--force-reinstall"]
    target = f"--python={directory}/bin/python"
    pip = bootstrap.pip(bootstrap.activate(), target, "install", *options, CHECKOUT)
    with locked(directory / ".installing"):
        record, current = directory / ".installed", _source_stamp()
        if not (record.exists() and record.read_text() == current):
            record.unlink(missing_ok=True)
            Command(pip.arguments, {**(pip.environment or {}), WITHOUT_SERVER: "1"}).output()
            record.write_text(current)
    return directory


def with_project(name: str, groups: Sequence[str]) -> Path:
    """A venv with some dependency groups, and the project installed as a wheel."""
    return _install_project(venv(name, pins.wheels(["server", "build", *groups])))


def cpu_torch() -> Path:
    return conda_prefix("torch", pins.read(pins.CPU_TORCH)["packages"])


def _server_wheels_with(file: Path) -> list[pins.Pin]:
    """Return the server's wheels and those of a pin file, whose versions win."""
    ours, theirs = pins.wheels(["server", "build"]), pins.read(file)["wheels"].values()
    return list({pin["file"].split("-")[0]: pin for pin in (*ours, *theirs)}.values())


def with_forests() -> Path:
    """Return a venv with the project and Treelite, and no PyTorch."""
    return _install_project(venv("forests", _server_wheels_with(pins.FOREST)))


def with_frameworks() -> Path:
    """The same with numpy 2, PyTorch for the CPU, transformers, and the makers of forests."""
    return _install_project(venv("frameworks", _server_wheels_with(pins.FRAMEWORKS), cpu_torch()))


def main() -> None:
    project = with_project("test", TEST_GROUPS)
    print(f"{project}/bin:{conda_prefix('linters')}/bin")
