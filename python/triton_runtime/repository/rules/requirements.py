"""Whether what a model's requirements.txt asks for is with the model."""

from triton_runtime.base.files import names_in
from triton_runtime.repository import requirements
from triton_runtime.repository.backends import backend_of
from triton_runtime.repository.model import Model
from triton_runtime.repository.requirements import (
    INSTALLED,
    LOCK,
    PACKAGES,
    PYTHON,
    REQUIREMENTS,
    Lock,
)

LISTING = "python-path.txt"


def _lacks_packages(model: Model) -> bool:
    backend = backend_of(model)
    has_code = backend.runs_model_code and any(model.path.glob("[0-9]*/*.py"))
    has_use = has_code or backend.needs_own_packages(model.target)
    return requirements.are_wanted(model.config, has_use) and not (model.path / INSTALLED).exists()


def are_unmet(model: Model) -> bool:
    """Whether it can be served only once it has been added."""
    is_asked = (model.path / REQUIREMENTS).is_file() and not (model.path / LISTING).exists()
    return bool(is_asked and model.config and _lacks_packages(model))


def check(model: Model) -> None:
    file, lock, packages = (model.path / name for name in (REQUIREMENTS, LOCK, PACKAGES))
    if not _lacks_packages(model):
        return
    if packages.is_dir():
        cause = f"these are for Python {', '.join(names_in(packages))}, and this host has {PYTHON}."
        fix = "Add the model again with triton-runtime models add."
        model.error(packages, cause, fix, certain=model.target.must_serve)
    elif (model.path / LISTING).exists():  # mkModel has taken its lock, if it has one.
        if file.is_file() and lock.is_file() and not Lock.read(lock).is_for(model.path):
            fix = "Run triton-runtime pin requirements again."
            model.error(lock, f"{REQUIREMENTS} has changed since it was locked.", fix)
    elif file.is_file() and not model.target.installs_requirements:
        fix = "Use triton-runtime run or models add, or lock them for mkModel with "
        cause = "nothing has installed these here, and triton-serve installs nothing."
        model.warn(file, cause, f"{fix}triton-runtime pin requirements.")
