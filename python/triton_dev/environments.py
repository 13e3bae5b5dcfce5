"""Pinned environments outside Nix: Python 3.12, the linters, and this project in a venv.

As a program, it sets up what scripts/test needs and prints the directories to put on PATH.
"""

from collections.abc import Sequence
from pathlib import Path

from triton_dev import CHECKOUT, bootstrap, pins
from triton_runtime.base.files import locked
from triton_runtime.base.process import Command
from triton_wheel import WITHOUT_SERVER

TEST_GROUPS = ("bootstrap", "test")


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


def _install_project(directory: Path) -> Path:
    """The checkout as it is now. NVIDIA's wheel is there already, so ours need not carry it."""
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--force-reinstall"]
    target = f"--python={directory}/bin/python"
    pip = bootstrap.pip(bootstrap.activate(), target, "install", *options, CHECKOUT)
    with locked(directory / ".installing"):
        Command(pip.arguments, {**(pip.environment or {}), WITHOUT_SERVER: "1"}).output()
    return directory


def with_project(name: str, groups: Sequence[str]) -> Path:
    """A venv with some dependency groups, and the project installed as a wheel."""
    return _install_project(venv(name, pins.wheels(["server", "build", *groups])))


def cpu_torch() -> Path:
    return conda_prefix("torch", pins.read(pins.CPU_TORCH)["packages"])


def with_frameworks() -> Path:
    """The same with numpy 2, PyTorch for the CPU, transformers, and the makers of forests."""
    ours = {pin["file"].split("-")[0]: pin for pin in pins.wheels(["server", "build"])}
    theirs = pins.read(pins.FRAMEWORKS)["wheels"].values()
    wheels = ours | {pin["file"].split("-")[0]: pin for pin in theirs}
    return _install_project(venv("frameworks", list(wheels.values()), cpu_torch()))


def main() -> None:
    project = with_project("test", TEST_GROUPS)
    print(f"{project}/bin:{conda_prefix('linters')}/bin")
