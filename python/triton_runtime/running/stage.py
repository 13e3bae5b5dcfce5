"""The private directory of one run: its repository, its sockets and Triton's log."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import locked
from triton_runtime.models.store.shelf import Shelf
from triton_runtime.running.sources import Offered

PREFIX, LOCK = "triton-run-", "lock"
# A socket's path may have 107 bytes, and Triton passes a model's to bash.
USABLE_PARENT = re.compile(r"[\w/.-]{1,70}", re.ASCII)


class Stage(logging.Filter):
    """As a filter, it names the user's own files in place of our links to them."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root, self.log = root, root / "triton.log"
        self.repository, self.trials = root / "models", root / "trials"
        self.entries: Mapping[str, Offered] = {}
        self._places: dict[str, str] = {}

    def socket(self, protocol: str) -> str:
        return f"unix:{self.root / protocol}"

    def lay_out(self, directory: Path, entries: Mapping[str, Offered]) -> None:
        self._places |= {name: entry.place for name, entry in entries.items()}
        with (shelf := Shelf(directory)).lock():
            shelf.sync({name: entry.content for name, entry in entries.items()})

    def publish(self, entries: Mapping[str, Offered]) -> None:
        self.lay_out(self.repository, entries)
        self.entries = entries

    def shown(self, text: str) -> str:
        ours = rf"{re.escape(str(self.root))}/(?:models|trials)/([\w.-]*[\w-])"
        return re.sub(ours, lambda found: self._places.get(found[1], found[0]), text)

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.shown(record.getMessage()), ()
        return True


def _sweep(parent: Path) -> None:
    """Remove what runs that were killed have left."""
    for root in parent.glob(f"{PREFIX}*"):
        with suppress(OSError, Error):
            # A run makes its repository only once it holds its lock.
            if root.lstat().st_uid == os.geteuid() and (root / "models").is_dir():
                with locked(root / LOCK, timeout=0):
                    shutil.rmtree(root)


@contextmanager
def stage() -> Iterator[Stage]:
    parent = Path(usual if USABLE_PARENT.fullmatch(usual := tempfile.gettempdir()) else "/tmp")
    _sweep(parent)
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent) as name, locked(Path(name, LOCK)):
        own, handlers = Stage(Path(name)), logging.getLogger("triton_runtime").handlers
        own.repository.mkdir()
        for handler in handlers:
            handler.addFilter(own)
        try:
            yield own
        except Error as error:
            raise Error(own.shown(str(error))) from None
