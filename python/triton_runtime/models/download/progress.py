"""What a person sees of a download."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
