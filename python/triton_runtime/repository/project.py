"""Telling a directory that `mkProject` builds from a repository."""

from pathlib import Path

from triton_runtime.base.files import directories_in, names_in
from triton_runtime.base.formats import Format
from triton_runtime.repository.reader import looks_like_model

MODELS, PACKAGES = "models", "pkgs"
PIN_FORMAT = Format(1)
PACKAGE_PREFIX = "triton-model-"


def is_project(path: Path) -> bool:
    names = set(names_in(path))
    has_parts = names & {"default.nix", "flake.nix"} and names & {MODELS, PACKAGES}
    return bool(has_parts) and not any(
        map(looks_like_model, (path, *directories_in(path).values()))
    )
