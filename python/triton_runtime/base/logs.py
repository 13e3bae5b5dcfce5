"""How a line of the log looks: as text or JSON, and with its priority under journald."""

import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


def timestamp() -> str:
    now = time.time()
    return time.strftime(f"%Y-%m-%dT%H:%M:%S.{int(now % 1 * 1000):03}Z", time.gmtime(now))


class Style(NamedTuple):
    is_json: bool = False
    journal: str | None = None
    """The device and inode of the stream that systemd has connected to its journal."""

    def is_journal(self, descriptor: int) -> bool:
        with suppress(OSError):
            status = os.fstat(descriptor)
            return self.journal == f"{status.st_dev}:{status.st_ino}"
        return False

    def line(self, level: int, text: str, fields: Mapping[str, object], is_journal: bool) -> str:
        if self.is_json:
            import json

            name = logging.getLevelName(level).lower()
            text = json.dumps({"time": timestamp(), "level": name, "message": text, **fields})
        mark = f"<{PRIORITIES.get(level, 2)}>" if is_journal else ""
        return mark + text.replace("\n", f"\n{mark}")


class Formatter(logging.Formatter):
    def __init__(self, style: Style, descriptor: int = 2, title: str = "") -> None:
        super().__init__(f"{title}%(message)s")
        self.style, self._descriptor = style, descriptor

    def text(self, record: logging.LogRecord) -> str:
        is_labelled = record.levelno >= logging.WARNING and not self.style.is_json
        return f"{record.levelname.lower()}: " * is_labelled + super().format(record)

    def format(self, record: logging.LogRecord) -> str:
        is_journal = self.style.is_journal(self._descriptor)
        return self.style.line(record.levelno, self.text(record), {}, is_journal)
