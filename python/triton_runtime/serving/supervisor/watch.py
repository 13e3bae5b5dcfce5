"""Watching a server that has started, and reloading the models whose stubs die."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from triton_runtime.base.errors import Error
from triton_runtime.host import processes
from triton_runtime.serving.live import health
from triton_runtime.serving.live.unloading import unload
from triton_runtime.serving.supervisor.companion import Backoff
from triton_runtime.serving.supervisor.server import ServerProcess

log = logging.getLogger(__name__)

TICK_SECONDS = 1
CONFIRM_SECONDS = 0.3
INDEX_SECONDS = 5
UNLOAD_SECONDS = 5


class Watch:
    def __init__(
        self,
        server: ServerProcess,
        earlier: Iterable[str],
        load_seconds: float,
        each_tick: Callable[[], None],
        wanted: Callable[[], set[str]] | None,
    ) -> None:
        """`earlier` are the models that the last server had loaded. `wanted` overrides them."""
        self._server, self._client, self._load_seconds = server, server.client, load_seconds
        self._each_tick, self._wanted = each_tick, wanted
        self._can_reload = server.invocation.control_mode == "explicit"
        self._backoffs: defaultdict[str, Backoff] = defaultdict(Backoff)
        self._repairs: dict[str, threading.Thread] = {}
        self._is_over = threading.Event()
        self._fault: str | None = None
        self._ready = wanted() if wanted else set(earlier)

    @property
    def loaded(self) -> set[str]:
        """With those that are being repaired."""
        return self._ready | set(self._repairs)

    def _unload(self, name: str) -> None:
        """Triton never finishes this if the stub died in a request, but can load beside it."""
        if not unload(self._client, self._server.process, name, UNLOAD_SECONDS):
            log.warning("%s is stuck unloading, so its other stubs are killed.", name)

    def _reload(self, name: str, is_dead: bool) -> None:
        """In a thread of its own, since a load may take minutes."""
        while not self._is_over.wait(self._backoffs[name].next_pause()):
            try:
                if is_dead:  # Triton takes a load of a ready model for done.
                    self._unload(name)
                    is_dead = False
                if self._wanted and name not in self._wanted():
                    return
                self._client.load(name, self._load_seconds)
            except Error as error:
                if not self._is_over.is_set():
                    log.warning("%s is not back yet: %s.", name, health.first_line(str(error)))
            else:
                log.info("%s is loaded again", name)
                return

    def _begin_reload(self, name: str, is_dead: bool) -> None:
        self._repairs[name] = threading.Thread(
            target=self._reload, args=(name, is_dead), daemon=True
        )
        self._repairs[name].start()

    def _dead(self) -> dict[str, str | None]:
        models = health.survey(self._client, self._server.process)
        if unsure := next((model for model in models if model.state == health.UNKNOWN), None):
            raise Error(f"{unsure.name}: {unsure.problem}")  # The next tick asks again.
        dead = (model for model in models if model.state == health.DEAD)
        return {model.name: model.problem for model in dead if model.name not in self._repairs}

    def _inspect(self) -> None:
        """Twice, because a reload that someone asked for can look like a death for a moment."""
        if suspects := self._dead():
            time.sleep(CONFIRM_SECONDS)
            for name, problem in self._dead().items():
                if name in suspects and self._can_reload:
                    log.warning("%s: %s. Reloading it.", name, problem)
                    self._begin_reload(name, is_dead=True)
                elif name in suspects:
                    self._fault = f"{name}: {problem}"

    def _note_loaded(self) -> None:
        """An ensemble is unloaded for as long as one of its steps is being repaired."""
        index = self._client.index()
        ready = {entry["name"] for entry in index if entry.get("state") == "READY"}
        self._ready = ready | self._ready if self._repairs else ready

    def _watch(self) -> None:
        for name in self._ready:
            self._begin_reload(name, is_dead=False)
        # Asking Triton costs more than looking at its children, so that waits for a change.
        inspected, noted_at = None, 0.0
        while not (self._fault or self._server.ending):
            self._repairs = {name: job for name, job in self._repairs.items() if job.is_alive()}
            children = processes.children(self._server.process)
            state = ({one.pid: processes.is_alive(one) for one in children}, set(self._repairs))
            try:
                is_due = state != inspected or time.monotonic() > noted_at + INDEX_SECONDS
                if self._can_reload and is_due:
                    self._note_loaded()
                    noted_at = time.monotonic()
                if state != inspected:
                    self._inspect()
                    inspected = state
            except Error as error:
                log.debug("Triton did not answer: %s", error)
            self._each_tick()
            if not self._fault:
                time.sleep(TICK_SECONDS)

    def until_fault(self) -> str | None:
        """What only a restart can repair, or None if the server was stopped cleanly."""
        try:
            self._watch()
        finally:
            self._is_over.set()
        return self._fault or (self._server.ending if self._server.child.returncode else None)
