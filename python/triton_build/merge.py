"""Merge packages into one tree by Flox's rules."""

from pathlib import Path

from triton_build import BuildError
from triton_runtime.base.errors import Error
from triton_runtime.shipping.merging import Merged, merge


def _create(target: Path, tree: Merged) -> None:
    target.mkdir()
    for name, entry in tree.items():
        if isinstance(entry, Path):
            (target / name).symlink_to(entry)
        else:
            _create(target / name, entry)


def build(out: Path, packages: list[str]) -> None:
    try:
        _create(out, merge(list(map(Path, packages))))
    except Error as error:
        raise BuildError(str(error)) from None
