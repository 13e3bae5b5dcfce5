"""The private directory of one run: its repository, its sockets and Triton's log."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.host import private
from triton_runtime.models.store.shelf import Shelf
from triton_runtime.running.sources import Offered


class Stage(logging.Filter):
    """As a filter, it names the user's own files in place of our links to them."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root, self.log = root, root / "triton.log"
        self.repository, self.trials = root / "models", root / "trials"
        self.entries: Mapping[str, Offered] = {}
        self._places: dict[str, str] = {}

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


@contextmanager
def stage() -> Iterator[Stage]:
    with private.holding(private.unused_path()) as root:
        own, handlers = Stage(root), logging.getLogger("triton_runtime").handlers
        own.repository.mkdir()
        for handler in handlers:
            handler.addFilter(own)
        try:
            yield own
        except Error as error:
            raise Error(own.shown(str(error))) from None
