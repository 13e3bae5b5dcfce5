"""The log that a failed download leaves."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from triton_runtime import models
from triton_runtime.base import waiting
from triton_runtime.base.errors import Error, describe


class _Lines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(self.format(record))


@contextmanager
def keeping_log(path: Path, always: bool) -> Iterator[None]:
    """Save every detail of the block in `path` if it fails, whatever the verbosity."""
    loggers, handler = [logging.getLogger(models.__name__), waiting.log], _Lines()
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
    try:
        yield
    except (Error, OSError) as error:
        handler.lines += [f"error: {line}" for line in describe(error)]
        always = True
        raise
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.setLevel(logging.NOTSET)
        with suppress(OSError):  # A full disk must not hide the outcome.
            path.unlink(missing_ok=True)
            if always:
                path.write_text("\n".join([*handler.lines, ""]), errors="backslashreplace")
