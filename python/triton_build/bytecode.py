"""Compiling Python ahead of time, since the store is read-only when it runs."""

import py_compile
import warnings
from collections.abc import Sequence
from pathlib import Path

from triton_build import BuildError
from triton_build.tree import regular_files


def precompile(root: Path, strict: bool = True, leaving: Sequence[Path] = ()) -> None:
    """With `strict` off, pass over what doesn't compile, as wheels hold templates and samples."""
    for source in regular_files(root, "*.py"):
        if any(map(source.is_relative_to, leaving)):
            continue
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                # By hash, because the store resets every file's time.
                mode = py_compile.PycInvalidationMode.CHECKED_HASH
                py_compile.compile(str(source), doraise=True, invalidation_mode=mode)
        except py_compile.PyCompileError as error:
            if strict:
                name = source.relative_to(root)
                raise BuildError(f"{name} is not valid Python: {error.exc_value}") from error
