"""What a person sees of a download, and the log that it leaves."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.files import size_text

log = logging.getLogger(__name__)

WORTH_MENTIONING_BYTES = 2**20


@contextmanager
def showing_progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount done. Only a terminal gets a bar."""
    level = logging.INFO if total >= WORTH_MENTIONING_BYTES else logging.DEBUG
    is_shown = logging.getLogger("triton_runtime").isEnabledFor(level)
    if not (is_shown and sys.stderr.isatty()):
        log.log(level, "%s: fetching %s", title, size_text(total))
        yield lambda _amount: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)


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
    package, handler = logging.getLogger(__package__), _Lines()
    package.addHandler(handler)
    package.setLevel(logging.DEBUG)
    try:
        yield
    except (Error, OSError) as error:
        handler.lines += [f"error: {line}" for line in describe(error)]
        always = True
        raise
    finally:
        package.removeHandler(handler)
        with suppress(OSError):  # A full disk must not hide the outcome.
            path.unlink(missing_ok=True)
            if always:
                path.write_text("\n".join([*handler.lines, ""]), errors="backslashreplace")
