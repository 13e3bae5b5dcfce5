"""Waiting for something to come true, and trying again what may work later."""

import logging
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from triton_runtime.base.errors import Error

log = logging.getLogger(__name__)
Result = TypeVar("Result")

# The Hub counts requests in windows of five minutes.
LONGEST_PAUSE_SECONDS = 300


def wait_until(
    condition: Callable[[], object],
    seconds: float,
    pause: float = 0.02,
    unless: Callable[[], object] = bool,
) -> bool:
    """Whether `condition` came true, before the time ran out or `unless` did."""
    deadline = time.monotonic() + seconds
    while not condition():
        if unless() or (left := deadline - time.monotonic()) <= 0:
            return False
        time.sleep(min(pause, left))
    return True


class Transient(Error):
    """Another attempt may succeed, once `pause` seconds have passed."""

    pause = 0.0


def may_pass(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def _asked_pause(headers: Mapping[str, str]) -> float:
    """From Retry-After, in seconds or as a date, or else from the Hub's RateLimit."""
    from email.utils import parsedate_to_datetime

    if (asked := headers.get("retry-after", "").strip()).isdecimal():
        return float(asked)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(asked).timestamp() - time.time()
    used_up = re.search(r"\br=0; *t=(\d+)", headers.get("ratelimit", ""))
    return float(used_up[1]) if used_up else 0


def busy(cause: str, headers: Mapping[str, str]) -> Transient:
    """For an answer whose status `may_pass`."""
    pause = min(_asked_pause(headers), 10**9)
    when = f"in {math.ceil(pause)} s" if pause > 0 else "later"
    error = Transient(f"{cause}. Try again {when}.")
    error.pause = pause
    return error


def retrying(
    attempt: Callable[[], Result],
    attempts: int,
    pause: float,
    on: type[Error] = Transient,
    is_wanted: Callable[[], bool] = lambda: True,
) -> Result:
    """A server that asks for a longer pause gets it. One that asks for too long gets no more."""
    for _ in range(attempts - 1):
        try:
            return attempt()
        except on as error:
            asked = error.pause if isinstance(error, Transient) else 0
            if asked > LONGEST_PAUSE_SECONDS or not is_wanted():
                raise
            if asked > pause:
                log.info("waiting, as the server asks: %s", error)
            else:
                log.debug("trying again: %s", error)
            time.sleep(max(asked, pause))
    return attempt()
