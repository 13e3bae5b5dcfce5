"""Loading models again, each in a thread of its own, since a load may take minutes."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from triton_runtime.base.errors import Error
from triton_runtime.base.waiting import wait_until
from triton_runtime.serving.live import health
from triton_runtime.serving.live.bulletin import Board
from triton_runtime.serving.live.unloading import unload
from triton_runtime.serving.supervisor.companion import Backoff
from triton_runtime.serving.supervisor.server import ServerProcess

log = logging.getLogger(__name__)

# Time for the model's other stubs to finalize. Triton can load it beside a copy that is stuck.
UNLOAD_SECONDS = 1.5
FREE_REPAIRS, FORGET_SECONDS = 4, 20


class Repairs:
    def __init__(
        self,
        server: ServerProcess,
        board: Board,
        load_seconds: float,
        is_wanted: Callable[[str], bool],
    ) -> None:
        self._server, self._client, self._board = server, server.client, board
        self._load_seconds, self._is_wanted = load_seconds, is_wanted
        self._backoffs = defaultdict[str, Backoff](partial(Backoff, FREE_REPAIRS, FORGET_SECONDS))
        self._jobs: dict[str, threading.Thread] = {}
        self._is_over = threading.Event()

    @property
    def running(self) -> set[str]:
        self._jobs = {name: job for name, job in self._jobs.items() if job.is_alive()}
        return set(self._jobs)

    def _is_settled(self, name: str) -> bool:
        """Someone else may load it, or give it up, while we pause."""
        with suppress(Error):
            ready = (one["name"] for one in self._client.index() if one.get("state") == "READY")
            return self._is_over.is_set() or not self._is_wanted(name) or name in ready
        return self._is_over.is_set()

    def _load(self, name: str) -> None:
        while True:
            wait_until(partial(self._is_settled, name), self._backoffs[name].next_pause(), 1)
            try:
                if self._is_over.is_set() or not self._is_wanted(name):
                    return
                self._server.load(name, self._load_seconds)
            except Error as error:
                if not self._is_over.is_set():
                    self._board.amend_repair(name, problem=(cause := health.first_line(str(error))))
                    log.warning("%s is not back yet: %s.", name, cause)
            else:
                self._board.end_repair(name)
                log.info("%s is loaded again", name)
                return

    def _repair(self, name: str, is_loaded: bool) -> None:
        try:
            if is_loaded:  # Triton takes a load of a ready model for done.
                unload(self._client, self._server.process, name, UNLOAD_SECONDS, is_broken=True)
            self._load(name)
        finally:
            self._board.end_repair(name)

    def begin(self, name: str, is_loaded: bool) -> None:
        self._jobs[name] = threading.Thread(
            target=self._repair, args=(name, is_loaded), daemon=True
        )
        self._jobs[name].start()

    def stop(self) -> None:
        self._is_over.set()
