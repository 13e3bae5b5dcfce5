"""Stand for a package that cannot be built yet, so that it can still be listed and evaluated."""

from pathlib import Path

from triton_build import BuildError


def build(_out: Path, message: str) -> None:
    raise BuildError(message)
