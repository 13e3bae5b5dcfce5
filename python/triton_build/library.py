"""One of our own Python packages as a store path, whose root goes on `sys.path` like a wheel's."""

from pathlib import Path

from triton_build.bytecode import precompile
from triton_build.tree import copy


def build(out: Path, name: str, source: str) -> None:
    copy(Path(source), out / name)
    precompile(out)
