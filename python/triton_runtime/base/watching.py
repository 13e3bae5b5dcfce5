"""Noticing that files have changed, by polling them."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from triton_runtime.base.files import stamp


def stamps_of(paths: Iterable[Path]) -> dict[Path, str]:
    """Return what changes with each file. A directory counts only by being there."""
    stamps = {}
    for path in paths:
        try:
            stamps[path] = "directory" if os.path.isdir(path) else stamp(path.stat())  # noqa: PTH112
        except OSError:
            stamps[path] = "absent"
    return stamps


class ChangeDetector:
    """Compares what `look` returns with what it returned when a change was last reported."""

    def __init__(self, look: Callable[[], object], starts_changed: bool = False) -> None:
        self._look = look
        self._seen = look()
        self._reported = object() if starts_changed else self._seen

    def has_changed(self) -> bool:
        before, self._reported = self._reported, self._look()
        self._seen = self._reported
        return self._reported != before

    def has_settled_change(self) -> bool:
        """Report a change once it has lasted for two calls, so that no file is half written."""
        before, self._seen = self._seen, self._look()
        if self._seen != before or self._seen == self._reported:
            return False
        self._reported = self._seen
        return True
