"""Taking up a change to a file of keys or a certificate, with no restart."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.files import stamp

log = logging.getLogger(__name__)

Value = TypeVar("Value")


class Reread(Generic[Value]):
    def __init__(self, read: Callable[..., Value], *files: Path) -> None:
        """`read` takes the files."""
        self._read, self._files = read, files
        self._taken = self._seen = self._stamps()
        self.value = read(*files)

    def _stamps(self) -> list[str]:
        try:
            return [stamp(file.stat()) for file in self._files]
        except OSError:
            return []

    def refresh(self) -> None:
        """A change must last for two calls, so that we take no file that is half written."""
        before, self._seen = self._seen, self._stamps()
        if before == self._seen != self._taken:
            self._taken = self._seen
            try:
                self.value = self._read(*self._files)
            except (Error, OSError) as error:
                log.warning("%s What it held before stays in use.", " ".join(describe(error)))
            else:
                log.info("%s has changed, and is in use.", self._files[0])
