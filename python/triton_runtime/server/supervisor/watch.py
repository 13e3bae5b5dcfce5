"""Watching a server that has started, and replacing the models that die or hang."""

import logging
import time
from collections.abc import Callable, Iterable

from psutil import Process

from triton_runtime.base.errors import Error
from triton_runtime.host import kernel, processes
from triton_runtime.server.live import health
from triton_runtime.server.live.supervisor_state import StateKeeper
from triton_runtime.server.supervisor.child_process import Thaw
from triton_runtime.server.supervisor.pulse import Pulse
from triton_runtime.server.supervisor.repairs import Repairs
from triton_runtime.server.supervisor.server import ServerProcess
from triton_runtime.server.supervisor.shared_memory import SharedMemory

log = logging.getLogger(__name__)

TICK_SECONDS = 1
CONFIRM_SECONDS = 0.3
INDEX_SECONDS = 5
# A hung model is left for this long, so that the gateway can stop sending to it.
NOTICE_SECONDS = 3
# An answer that a model is absent may be read a moment after it is back.
RETURNING_SECONDS = 2
# Triton never frees a model whose stub died in a request, and each keeps about 35 threads.
MOST_STUCK_COPIES = 100


class Watch:
    def __init__(
        self,
        server: ServerProcess,
        state_keeper: StateKeeper,
        restored: Iterable[str],
        limits: tuple[float, float],
        wanted: Callable[[], set[str]] | None,
    ) -> None:
        """`restored` are the models to load first. With `wanted`, no others are repaired.

        `limits` are the seconds that a load may take, and that a model may answer nothing for.
        """
        self._server, self._client, self._state_keeper = server, server.client, state_keeper
        self._can_reload = server.invocation.control_mode == "explicit"
        self._repairs = Repairs(
            server, state_keeper, limits[0], lambda n: not wanted or n in wanted()
        )
        self._pulse, self._thaw = Pulse(server, limits[1]), Thaw()
        self._shared_memory = SharedMemory(server.process)
        self._restored = set(restored)
        self._ready = set(restored)
        self._condemned: dict[str, tuple[float, bool]] = {}
        self._zombies: set[Process] = set()
        self._inspected: object = None
        self._noted_at = self._repairing_at = 0.0
        self._fault: str | None = None

    @property
    def loaded(self) -> set[str]:
        """With those that are being repaired."""
        return self._ready | self._repairs.running

    def _replace(self, name: str, problem: str | None, can_reload: bool = True) -> None:
        if self._can_reload and can_reload:
            log.warning("%s: %s. Reloading it.", name, problem)
            self._state_keeper.post(returning=sorted(self.loaded | {name}))
            self._repairs.replace(name)
        else:
            self._fault = f"{name}: {problem}"

    def _survey(self) -> list[health.Health]:
        return health.survey(
            self._client, self._server.process, None, lambda _: self._state_keeper.now
        )

    def _dead(self) -> tuple[dict[str, str], bool]:
        """Also says whether every model could be judged."""
        models, running = self._survey(), self._repairs.running
        dead = (one for one in models if one.state == health.DEAD and one.name not in running)
        is_sure = all(model.state != health.UNKNOWN for model in models)
        return {model.name: model.problem or "" for model in dead}, is_sure

    def _inspect(self, has_new_zombie: bool) -> bool:
        """With no zombie to prove it, a reload that someone asked for can look like a death."""
        suspects, is_sure = self._dead()
        if suspects and not has_new_zombie:
            time.sleep(CONFIRM_SECONDS)
            suspects = {name: why for name, why in self._dead()[0].items() if name in suspects}
        for name, problem in suspects.items():
            self._state_keeper.begin_repair(name, health.DEAD, problem)
            self._replace(name, problem)
        return is_sure

    def _note_loaded(self) -> None:
        """An ensemble is unloaded for as long as one of its steps is being repaired."""
        was_repairing, index = self._repairs.running, self._client.index()
        ready = {entry["name"] for entry in index if entry.get("state") == "READY"}
        self._ready = ready | self._ready if was_repairing else ready
        self._noted_at = time.monotonic()

    def _mind_deaths(self, children: list[Process], living: list[Process]) -> None:
        """Asking Triton costs more than looking at its children, so that waits for a change."""
        zombies = set(children) - set(living)
        state = (set(living), zombies, self._repairs.running)
        is_new = state != self._inspected
        if self._can_reload and (is_new or time.monotonic() > self._noted_at + INDEX_SECONDS):
            self._note_loaded()
        if is_new and self._inspect(bool(zombies - self._zombies)):
            self._inspected = state
        self._zombies = zombies
        if len(zombies) >= MOST_STUCK_COPIES:
            self._fault = f"Triton cannot free the {len(zombies)} models whose stubs died"

    def _mind_hangs(self) -> None:
        now, (hung, self._pulse.hung) = time.monotonic(), (self._pulse.hung, {})
        for name, problem in hung.items():
            if not self._state_keeper.now.under_repair(name):
                # Nothing short of a restart ends a thread of Triton's own.
                has_stubs = any(model.stubs for model in self._survey() if model.name == name)
                self._state_keeper.begin_repair(name, health.HUNG, problem)
                self._condemned[name] = now + NOTICE_SECONDS, has_stubs
        for name, (due_at, has_stubs) in list(self._condemned.items()):
            if now >= due_at:
                del self._condemned[name]
                self._replace(name, self._state_keeper.now.repairs[name].problem, has_stubs)

    def _post(self) -> None:
        (transcript := self._server.transcript).read_log_file()
        if self._repairs.running:
            self._repairing_at = time.monotonic()
        is_recent = time.monotonic() < self._repairing_at + RETURNING_SECONDS
        returning = sorted(self.loaded) if is_recent else ()
        failures, loads = transcript.failures.copy(), transcript.loads.copy()
        self._state_keeper.post(returning=returning, failures=failures, loads=loads)

    def _tick(self) -> list[Process]:
        """Returns the living stubs."""
        children = processes.children(self._server.process)
        living = list(filter(processes.is_alive, children))
        self._thaw.end_frozen(living)
        self._shared_memory.tend(living)
        if self._server.transcript.is_stopping:
            self._server.hasten_stop()
        elif not self._pulse.is_silent:
            try:
                self._mind_deaths(children, living)
                self._mind_hangs()
            except Error as error:
                log.debug("Triton did not answer: %s", error)
        self._post()
        self._fault = self._fault or self._pulse.fault
        return living

    def until_fault(self, each_tick: Callable[[], None]) -> str | None:
        """What only a restart can repair, or None if the server was stopped cleanly."""
        try:
            self._repairs.restore(sorted(self._restored))
            while not (self._fault or self._server.ending):
                living = self._tick()
                each_tick()
                if not self._fault:
                    watched = (one.pid for one in (*living, self._server.process))
                    kernel.sleep_until_one_ends(watched, TICK_SECONDS)
        finally:
            self._pulse.stop()
            self._repairs.stop()
        return self._fault or (self._server.ending if self._server.has_failed else None)
