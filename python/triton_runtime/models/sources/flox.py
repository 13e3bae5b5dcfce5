"""A model from an installed package."""

from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.host.installation import Installation
from triton_runtime.models.store.shelf import Shelf


def find(model: str, installation: Installation) -> Path:
    """The assembled copy, because the package's own may hold a raw template."""
    if not (installation.packaged_models / model).is_dir():
        raise Error(f"no package in {installation.packaged_models} has it.")
    assembled = installation.assembled_models
    if not Shelf(assembled).owns(model):
        if (assembled / model).exists():
            raise Error(f"{assembled / model} hides the package's. Remove it to use that one.")
        raise Error("its package is not assembled. Run triton-setup-models.")
    return assembled
