"""What every command starts from, and the one place where errors become exit codes.

It needs no click, which takes a fifth of an activation to import.
"""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from triton_runtime import settings
from triton_runtime.base.errors import UNWRITABLE, Error, describe
from triton_runtime.base.logs import Formatter, Style
from triton_runtime.host.installation import Installation
from triton_runtime.settings.declare import Group
from triton_runtime.settings.spelling import misspellings

log = logging.getLogger("triton_runtime")

LEVELS = (logging.ERROR, logging.INFO, logging.DEBUG)


def follow(general: settings.General) -> None:
    """Log as these settings ask."""
    log.setLevel(LEVELS[general.verbosity])
    log.handlers[0].setLevel(log.level)  # A download's log file takes more.
    log.handlers[0].setFormatter(Formatter(general.log_style))


def report(lines: Sequence[str], _exit_code: int) -> None:
    for line in lines:
        log.error("%s", line)


def _lines(error: Exception) -> list[str]:
    if not isinstance(error, Error | OSError):
        return [f"unexpected {error!r}. TRITON_VERBOSITY=2 shows where."]
    lines = describe(error)
    if isinstance(error, OSError) and error.errno in UNWRITABLE:
        path = error.filename2 or error.filename
        if isinstance(path, str | bytes | Path) and (
            fix := find_installation().how_to_move(Path(os.fsdecode(path)))
        ):
            return [f"{lines[0]}. {fix}"]
    return lines


@contextmanager
def running(
    reads: Sequence[type[Any]] = (),
    report: Callable[[Sequence[str], int], None] = report,
    lets_through: tuple[type[Exception], ...] = (),
) -> Iterator[None]:
    """`reads` are the groups of settings to report together with a bad general one."""
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(Style()))
    log.handlers = [handler]
    try:
        try:
            follow(settings.load(settings.General, os.environ))
        except Error:
            settings.check_all((settings.General, *reads), os.environ)
        yield
    except lets_through:
        raise
    except Exception as error:
        log.debug("traceback:", exc_info=True)
        exit_code = error.exit_code if isinstance(error, Error) else 1
        report(_lines(error), exit_code)
        sys.exit(exit_code)


def load(group: type[Group], environment: Mapping[str, str] = os.environ) -> Group:
    return settings.load(group, environment)


def warn_of_misspellings(environment: Mapping[str, str]) -> None:
    for line in misspellings(environment):
        log.warning("%s", line)


def find_installation(environment: Mapping[str, str] = os.environ) -> Installation:
    return Installation.find(settings.load(settings.General, environment), Path(sys.argv[0]))
