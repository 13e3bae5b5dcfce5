"""Pinned environments outside Nix: Python 3.12, the linters, and this project in a venv.

As a program, it sets up what scripts/test needs and prints the directories to put on PATH.
"""

from collections.abc import Sequence
from pathlib import Path

from triton_dev import CHECKOUT, bootstrap, pins
from triton_runtime.base.process import Command


def conda_prefix(name: str) -> Path:
    """One of the environments in nix/pins/conda.json."""
    packages = pins.read(pins.CONDA)["environments"][name]

    def create(prefix: Path) -> None:
        bootstrap.activate()
        from triton_dev import conda

        conda.install(packages, prefix)

    return bootstrap.cached(name, packages, create)


def venv(name: str, wheels: list[pins.Pin]) -> Path:
    """The pinned Python with exactly these wheels, private to this checkout."""
    python = conda_prefix("python") / "bin/python3"

    def create(directory: Path) -> None:
        Command([python, "-m", "venv", "--without-pip", directory]).output()
        bootstrap.install_wheels(bootstrap.activate(), directory, wheels)

    return bootstrap.cached(name, (CHECKOUT, python, wheels), create)


def with_project(name: str, groups: Sequence[str]) -> Path:
    """A venv with some dependency groups and the checkout as it is now, installed as a wheel."""
    directory = venv(name, pins.wheels(["server", "build", *groups]))
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--force-reinstall"]
    target = f"--python={directory}/bin/python"
    bootstrap.pip(bootstrap.activate(), target, "install", *options, CHECKOUT).output()
    return directory


def main() -> None:
    project = with_project("test", ["bootstrap", "test"])
    print(f"{project}/bin:{conda_prefix('linters')}/bin")
