"""Loading models again, each in a thread of its own, since a load may take minutes."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import partial

from triton_runtime.base.errors import Error
from triton_runtime.base.waiting import wait_until
from triton_runtime.server.live import health
from triton_runtime.server.live.supervisor_state import StateKeeper
from triton_runtime.server.live.unloading import unload
from triton_runtime.server.supervisor.child_process import Backoff
from triton_runtime.server.supervisor.load_order import load_order
from triton_runtime.server.supervisor.server import ServerProcess

log = logging.getLogger(__name__)

# Time for the model's other stubs to finalize. Triton can load it beside a copy that is stuck.
UNLOAD_SECONDS = 1.5
FREE_REPAIRS, FORGET_SECONDS = 4, 20


def _await_all(events: Sequence[threading.Event]) -> None:
    for event in events:
        event.wait()


class Repairs:
    def __init__(
        self,
        server: ServerProcess,
        state_keeper: StateKeeper,
        load_seconds: float,
        is_wanted: Callable[[str], bool],
    ) -> None:
        self._server, self._client, self._state_keeper = server, server.client, state_keeper
        self._load_seconds, self._is_wanted = load_seconds, is_wanted
        self._backoffs = defaultdict[str, Backoff](partial(Backoff, FREE_REPAIRS, FORGET_SECONDS))
        self._jobs: dict[str, threading.Thread] = {}
        self._is_over = threading.Event()
        self._loading_alone = threading.Lock()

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

    def _attempt(self, name: str) -> None:
        order = load_order(self._server.invocation.repositories, [name])
        with self._loading_alone if order.one_by_one else nullcontext():
            self._server.load(name, self._load_seconds)

    def _load(self, name: str, attempted: threading.Event) -> None:
        while True:
            wait_until(partial(self._is_settled, name), self._backoffs[name].next_pause(), 1)
            try:
                if self._is_over.is_set() or not self._is_wanted(name):
                    return
                self._attempt(name)
            except Error as error:
                attempted.set()
                if not self._is_over.is_set():
                    self._state_keeper.amend_repair(
                        name, problem=(cause := health.first_line(str(error)))
                    )
                    log.warning("%s is not back yet: %s.", name, cause)
            else:
                self._state_keeper.end_repair(name)
                log.info("%s is loaded again", name)
                return

    def _begin(self, name: str, prepare: Callable[[], object]) -> threading.Event:
        """Load a model in a thread, after `prepare`. The event is set after its first attempt."""
        attempted = threading.Event()

        def work() -> None:
            try:
                prepare()
                self._load(name, attempted)
            finally:
                attempted.set()
                self._state_keeper.end_repair(name)

        self._jobs[name] = threading.Thread(target=work, daemon=True)
        self._jobs[name].start()
        return attempted

    def replace(self, name: str) -> None:
        """Unload a broken model first, since Triton takes a load of a ready one for done."""
        server = self._server.process
        self._begin(name, partial(unload, self._client, server, name, UNLOAD_SECONDS, True))

    def restore(self, names: Iterable[str]) -> None:
        """Load these models into a Triton that has just started."""
        order = load_order(self._server.invocation.repositories, names)
        earlier = [self._begin(name, lambda: None) for name in order.together]
        for name in order.one_by_one:
            earlier = [self._begin(name, partial(_await_all, earlier))]

    def stop(self) -> None:
        self._is_over.set()
