"""Taking up a change to a file of keys or a certificate, with no restart."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.watching import ChangeDetector, stamps_of

log = logging.getLogger(__name__)

Value = TypeVar("Value")


class Reread(Generic[Value]):
    def __init__(self, read: Callable[..., Value], *files: Path) -> None:
        """`read` takes the files."""
        self._read, self._files = read, files
        self._changes = ChangeDetector(partial(stamps_of, files))
        self.value = read(*files)

    def refresh(self) -> None:
        if not self._changes.has_settled_change():
            return
        try:
            self.value = self._read(*self._files)
        except (Error, OSError) as error:
            log.warning("%s What it held before stays in use.", " ".join(describe(error)))
        else:
            log.info("%s has changed, and is in use.", self._files[0])
