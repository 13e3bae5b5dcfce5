"""Places to get a model from. Each module has `list_files(origin, network) -> Listing`."""

import importlib
import logging
import math
import threading
import time
from concurrent.futures import Future, wait
from functools import partial

from triton_runtime.base.process import in_background
from triton_runtime.base.waiting import Transient, retrying
from triton_runtime.models.sources.listing import Listing
from triton_runtime.models.store.origin import Origin
from triton_runtime.settings import Network

log = logging.getLogger(__name__)

MODULES = {"local": "directory", "r2": "s3", "hf-hub": "hub", "hf-cache": "hub_cache"}
"""By source. Each is imported only when it is used, since client libraries are slow to load."""


class Lister:
    """Lists origins. With `seconds`, it makes one attempt at each, and all share that time."""

    def __init__(self, network: Network, seconds: float | None = None) -> None:
        self._network = network
        self._is_brief = seconds is not None
        self._limit = min(seconds or math.inf, network.timeout or threading.TIMEOUT_MAX)
        self._spent = 0.0

    def _attempt(self, origin: Origin) -> Listing:
        source = importlib.import_module(f"{__name__}.{MODULES[origin.source]}")
        start = time.monotonic()
        future: Future[Listing] = in_background(partial(source.list_files, origin, self._network))
        wait([future], self._limit - self._spent)
        self._spent += time.monotonic() - start if self._is_brief else 0
        if not future.done():
            raise Transient(f"{origin.url} was not listed in {self._limit:g} s. Check the network.")
        return future.result()

    def __call__(self, origin: Origin) -> Listing:
        attempts = 1 if self._is_brief else self._network.attempts
        listing = retrying(partial(self._attempt, origin), attempts, self._network.retry_sleep)
        log.debug("%s has %d files", origin.url, len(listing.files))
        return listing
