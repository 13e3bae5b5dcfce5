"""Locking a model's requirements where they lie, for mkModel and for later adds."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically
from triton_runtime.models.add import wheels
from triton_runtime.repository.requirements import LOCK, REQUIREMENTS


def pin_requirements(directory: Path, environment: Mapping[str, str]) -> Iterator[Path]:
    """Of one model, or of each in a repository. Yields each lock as it is written."""
    files = [*directory.glob(REQUIREMENTS)] or sorted(directory.glob(f"*/{REQUIREMENTS}"))
    if not files:
        raise Error(
            f"{directory} has no {REQUIREMENTS}. Give a model's directory, or a repository."
        )
    for file in files:
        with tempfile.TemporaryDirectory() as scratch:
            model, into = file.parent.absolute(), Path(scratch, "wheels")
            lock = wheels.download(model, str(file), None, into, environment)
        write_atomically(file.with_name(LOCK), lock.encode(), 0o644)
        yield file.with_name(LOCK)
