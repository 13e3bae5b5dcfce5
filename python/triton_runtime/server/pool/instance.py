"""One running Triton, as the gateway sees it. Its index and its processes say what is loaded."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial

from psutil import Process

from triton_runtime import client
from triton_runtime.base.errors import Error
from triton_runtime.base.process import in_thread
from triton_runtime.base.text import Json
from triton_runtime.base.walk import with_steps
from triton_runtime.client.grpc import GrpcClient
from triton_runtime.client.http import ASKING_SECONDS, Client, TimedOut, Unanswered
from triton_runtime.deployment import InstanceSpec
from triton_runtime.host import launch, processes, stubs
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.releases import StartedFrom
from triton_runtime.server.live import health, unloading
from triton_runtime.server.live.health import Health
from triton_runtime.server.live.supervisor_state import SupervisorState

log = logging.getLogger(__name__)

POLL_SECONDS = 0.05
REQUEST_SECONDS = 30
UNLOAD_SECONDS = 15
KILLED_SECONDS = 3


class Instance:
    def __init__(self, spec: InstanceSpec, mark: str | None) -> None:
        """With `mark`, only a Triton that has that in its environment counts as this instance."""
        self.spec, self.name, self._mark = spec, spec.name, mark
        self.http, grpc, metrics = spec.endpoints
        self.client = client.connect(self.http, Invocation(spec.flags))
        self.metrics = Client(metrics.host, metrics.port, ASKING_SECONDS)
        # A load over HTTP would stall the requests that we pass on.
        self._loading = GrpcClient(grpc.host, grpc.port, ASKING_SECONDS, {})
        self.supervisor = SupervisorState()
        """The last that was seen, so that its counts don't fall while the instance is down."""
        self.server: Process | None = None
        self.started_from: StartedFrom | None = None
        self.problem: str | None = "it has not been asked yet"
        self.models: list[Health] = []
        self.ready: dict[str, list[Health]] = {}
        """The versions of each model that can answer."""
        self.leaving: set[str] = set()
        self.paused = Counter[str]()
        """Models that are about to be back, whose requests wait for `resumed`."""
        self.resumed = asyncio.Event()
        self.busy = Counter[str]()
        self.used_at: dict[str, float] = {}
        self.changing = asyncio.Lock()
        self.before_poll: Callable[[], None] = lambda: None
        self._configs: dict[object, Json] = {}
        self._looking, self._looked_at = asyncio.Lock(), 0.0

    @property
    def loaded(self) -> set[str]:
        return {m.name for m in self.models if m.is_loaded or m.state == "loading"}

    def is_up(self) -> bool:
        return self.problem is None

    def with_steps(self, models: Iterable[str]) -> list[str]:
        """Return the models, with each loaded ensemble after its steps."""
        return with_steps(
            models, lambda name: (s for m in self.models if m.name == name for s, _ in m.steps)
        )

    def _own_server(self) -> Process:
        if not (self.server and processes.is_alive(self.server)):
            found = launch.find_server(self.http)
            mark = found and launch.environment_of(found).get(launch.DIRECTOR_VARIABLE)
            self.server = found if self._mark in (None, mark) else None
            self.started_from = StartedFrom.of(self.server) if self.server else None
            if found and not self.server:
                raise Error(f"the Triton on port {self.http.port} is not this director's")
        if not self.server:
            raise Error("it is not running")
        return self.server

    def _ask_supervisor(self, server: Process | None) -> SupervisorState:
        self.supervisor = SupervisorState.of(server)
        return self.supervisor

    def _survey(self) -> list[Health]:
        self.before_poll()
        return health.survey(self.client, self._own_server(), self._configs, self._ask_supervisor)

    async def refresh(self) -> None:
        """Ask Triton what it has. Callers that wait together share one poll."""
        asked_at = time.monotonic()
        async with self._looking:
            if self._looked_at > asked_at:
                return
            self._looked_at = time.monotonic()
            try:
                self.models, self.problem = await in_thread(self._survey), None
            except Error as error:
                self.models, self.problem = [], str(error)
            self.ready = {}
            for model in self.models:
                if model.state == health.READY:
                    self.ready.setdefault(model.name, []).append(model)
            now = time.monotonic()
            self.used_at = {name: self.used_at.get(name, now) for name in self.loaded}

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        deadline, pause = time.monotonic() + seconds, POLL_SECONDS
        while True:
            await self.refresh()
            if condition() or time.monotonic() > deadline:
                return bool(condition())
            await asyncio.sleep(pause := min(pause * 1.1, 1))

    def serves(self, model: str, version: str | None = None) -> bool:
        is_away = model in self.leaving or model in self.paused
        versions = () if is_away else self.ready.get(model, ())
        return any(version in (None, found.version) for found in versions)

    def has_failed(self, model: str) -> bool:
        """Return whether the model is down because its last load failed."""
        is_noted = self.health_of(model).state == "failed" or model in self.supervisor.failures
        return is_noted and self.is_up() and model not in self.ready

    def users_of(self, model: str) -> list[str]:
        """Return a model and the loaded ensembles that contain it, each after its steps."""
        return [one for one in self.with_steps(self.ready) if model in self.with_steps([one])]

    def health_of(self, model: str) -> Health:
        """Return the health of a model, from a version that has a problem if any has."""
        own = (found for found in self.models if found.name == model)
        absent = Health(model, None, health.NOT_LOADED)
        return min(own, key=lambda found: not found.problem, default=absent)

    def state_of(self, model: str) -> str:
        """Return a model's state in words, for a message."""
        if self.problem:
            return f"{self.name} is down: {self.problem}"
        worst = self.health_of(model)
        return f"{worst.state}: {worst.problem}" if worst.problem else worst.state

    @contextmanager
    def working_on(self, model: str) -> Iterator[None]:
        self.busy[model] += 1
        try:
            yield
        finally:
            self.busy[model] -= 1
            if not self.busy[model]:  # A client may name any number of models that don't exist.
                del self.busy[model]
            self.note_use(model)

    def note_use(self, model: str) -> None:
        if model in self.used_at:
            self.used_at[model] = time.monotonic()

    async def load(self, model: str, seconds: float) -> None:
        """Load a model and wait until it can answer. Raises Error, with Triton's cause."""
        try:
            await in_thread(partial(self._loading.load, model, seconds))
        except Error as error:
            await self.refresh()
            if isinstance(error, TimedOut):
                raise Error(f"it took over {seconds:g} s. Raise load_seconds") from None
            if isinstance(error, Unanswered):
                raise Error("Triton ended while loading it") from None
            raise Error(health.cause_of_failed_load(error)) from None
        if not await self.until(lambda: model in self.ready, KILLED_SECONDS):
            raise Error(f"Triton loaded it, but it is {self.state_of(model)}")
        self.used_at[model] = time.monotonic()

    def _is_in(self, model: str, *states: str) -> bool:
        return any(m.name == model and (m.is_loaded or m.state in states) for m in self.models)

    async def _remove(self, server: Process, model: str) -> None:
        def gone() -> bool:
            return not (self._is_in(model, "loading", "unloading") or self._is_frozen)

        await in_thread(partial(unloading.unload, self.client, server, model, UNLOAD_SECONDS))
        if not await self.until(gone, KILLED_SECONDS):
            log.warning("%s cannot unload %s, and is restarted.", self.name, model)
            await in_thread(partial(processes.kill, processes.tree(server)))
            await self.refresh()
            stubs.remove_regions()

    @property
    def _is_frozen(self) -> bool:
        return bool(self.problem and self.server and processes.is_alive(self.server))

    async def _drain(self, models: Collection[str], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while any(self.busy[model] for model in models) and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)

    @asynccontextmanager
    async def pausing(self, models: Iterable[str], seconds: float) -> AsyncIterator[None]:
        """Hold back new requests for these models, and give those in progress `seconds`."""
        own = Counter(set(models))
        self.paused += own
        try:
            await self._drain(own, seconds)
            yield
        finally:
            self.paused -= own
            self.resumed.set()
            self.resumed = asyncio.Event()

    async def unload(self, model: str) -> None:
        """Unload a model once its requests have ended, and see its processes gone."""
        await self._drain([model], REQUEST_SECONDS)
        await self.refresh()
        is_there = self._is_frozen or self._is_in(model, "loading", "failed", "unloading")
        if self.server and is_there:
            await self._remove(self.server, model)

    @contextmanager
    def refusing(self, models: Iterable[str]) -> Iterator[None]:
        """Send no new request to these models, for the length of the block."""
        own = set(models) - self.leaving
        self.leaving |= own
        try:
            yield
        finally:
            self.leaving -= own
