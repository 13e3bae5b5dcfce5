"""Getting some models to answer with their newest content, with no failed request.

New content is tried beside the old, which goes on answering. Where there is no room for both, the
model's requests wait while it is replaced. If the new content fails, the last good comes back.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.process import in_thread
from triton_runtime.deployment import Mode
from triton_runtime.host import processes, stubs
from triton_runtime.repository.needs import Needs
from triton_runtime.server.model_set.repository import ServedRepository
from triton_runtime.server.model_set.staging import Staging
from triton_runtime.server.pool.group import InstanceGroup
from triton_runtime.server.pool.instance import Instance
from triton_runtime.server.pool.progress import Report
from triton_runtime.server.status.content import Contents

# As many as Triton has threads for. More would only wait there, and use up their time.
LOADS_AT_ONCE = 4
# The supervisor learns of a load from Triton's log, and reads a log file only once a second.
NEWS_SECONDS = 2.5
# A process's start is known to a tick of the kernel's clock.
TICK_SECONDS = 0.02

Plan = Mapping[Instance, Mapping[str, Needs]]
"""Each instance's models, with every ensemble after its steps."""
HasRoom = Callable[[Instance, str, Needs], Awaitable[bool]]
"""Says whether an instance can hold one more copy of a model."""


class Candidates:
    """Points the repository at candidates, and then keeps them or takes them back."""

    def __init__(self, repository: ServedRepository, staging: Staging) -> None:
        self._repository, self._staging = repository, staging
        self.under_way: set[str] = set()

    def _point(self, name: str) -> None:
        target = self._repository.path_of(name, self._staging.built(name))
        with self._repository.lock():
            self._repository.point({name: target})

    def _end(self, name: str, has_loaded: bool) -> None:
        with self._repository.lock():
            if has_loaded:
                self._repository.record({name: self._staging.built(name)})
            else:
                self._repository.revert(name)

    async def begin(self, name: str) -> None:
        if name in self._staging.candidates:
            await in_thread(partial(self._point, name))
            self.under_way.add(name)

    async def end(self, name: str, has_loaded: bool) -> None:
        if name in self.under_way:
            self.under_way.remove(name)
            await in_thread(partial(self._end, name, has_loaded))


class _Slots:
    """Limits the loads on one instance."""

    def __init__(self) -> None:
        self._free, self._taking = asyncio.Semaphore(LOADS_AT_ONCE), asyncio.Lock()

    @asynccontextmanager
    async def taken(self, is_alone: bool) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            async with self._taking:
                for _ in range(LOADS_AT_ONCE if is_alone else 1):
                    await held.enter_async_context(self._free)
            yield


class Rollout:
    """The instances work side by side, and one model's failure stops only what contains it."""

    def __init__(
        self,
        group: InstanceGroup,
        candidates: Candidates,
        plan: Plan,
        report: Report,
        has_room: HasRoom,
    ) -> None:
        self._group, self._candidates, self._plan = group, candidates, plan
        self._report, self._has_room = report, has_room
        self._seconds = group.deployment.load_seconds
        self._slots = {instance: _Slots() for instance in plan}
        self.failures: dict[str, list[str]] = {}
        """The lines about each model that has failed."""

    def _contents(self, instance: Instance) -> Contents | None:
        server = instance.server
        return self._group.hashes.in_server(server, instance.models) if server else None

    async def _is_outdated(self, instance: Instance, model: str) -> bool:
        """Return whether the instance has other content than the repository leads to."""
        if model in self._candidates.under_way:
            return True
        contents = self._contents(instance)
        return bool(contents and await in_thread(partial(contents.is_outdated, model)))

    async def _load_beside(self, instance: Instance, model: str) -> bool:
        """Have Triton load the new content while the old answers, and return whether it did.

        It goes by the times of files, so it overlooks content that looks no newer.
        """
        began_at = time.time() - TICK_SECONDS

        def is_new() -> bool:
            contents = self._contents(instance)
            return bool(contents and (contents.loaded_at(model) or 0) > began_at)

        def end_new_stubs() -> None:
            running = stubs.stubs_of(instance.server) if instance.server else []
            own = (stub.process for stub in running if stub.model == model)
            late = (one for one in own if processes.started_at(one.pid) > began_at)
            processes.kill([member for root in late for member in processes.tree(root)])

        try:
            await instance.load(model, self._seconds)
        except Error:
            if time.time() > began_at + self._seconds:  # Triton cannot interrupt a load.
                await in_thread(end_new_stubs)
            raise
        return await instance.until(is_new, NEWS_SECONDS)

    async def _replace(self, instance: Instance, model: str) -> None:
        """Unload the model, and then load it. Its requests go elsewhere or wait meanwhile."""
        users = instance.users_of(model)

        async def reload() -> None:
            await instance.unload(model)
            for name in users:
                await instance.load(name, self._seconds)

        async with instance.pausing(users, self._seconds):
            try:
                await reload()
            except Error:
                await self._candidates.end(model, has_loaded=False)
                with suppress(Error):  # The first failure is the one to report.
                    await reload()
                raise

    async def _update(self, instance: Instance, model: str) -> None:
        async with self._slots[instance].taken(is_alone=True):  # It needs room for a second copy.
            if not await self._is_outdated(instance, model):
                return
            self._report(instance.name, model, "updating")
            has_room = await self._has_room(instance, model, self._plan[instance][model])
            if not (has_room and await self._load_beside(instance, model)):
                await self._replace(instance, model)

    async def _load(self, instance: Instance, model: str) -> None:
        # vLLM measures its GPU's free memory as it starts.
        async with self._slots[instance].taken(is_alone=bool(self._plan[instance][model].share)):
            self._report(instance.name, model, "loading")
            await instance.load(model, self._seconds)

    def _note_failure(self, instance: Instance, model: str, cause: str) -> None:
        deployment = self._group.deployment
        if model in instance.ready:
            cause += " What it had before still answers."
        place = f" on {instance.name}" if deployment.mode is Mode.DIRECTOR else ""
        line = f"{model} did not load{place}: {cause} See {deployment.log_of(instance.name)}."
        self.failures.setdefault(model, []).append(line)
        self._report(instance.name, model, "failed", cause)

    async def _attempt(
        self, step: Callable[[Instance, str], Awaitable[None]], instance: Instance, model: str
    ) -> None:
        try:
            await step(instance, model)
        except Error as error:
            self._note_failure(instance, model, f"{error}.")
        else:
            self._report(instance.name, model, "ready")

    async def _bring(self, model: str, steps: Mapping[str, asyncio.Task[None]]) -> None:
        """Load or update a model on each of its instances, after its steps."""
        await asyncio.gather(*steps.values())
        instances = [instance for instance in self._plan if model in self._plan[instance]]
        cause = next((f"its step {step} did not." for step in steps if step in self.failures), None)
        try:
            if cause is None:
                await self._candidates.begin(model)
        except (Error, OSError) as error:
            cause = f"{describe(error)[0]}."
        if cause:
            for instance in instances:
                self._note_failure(instance, model, cause)
            return
        having = [instance for instance in instances if model in instance.ready]
        lacking = (instance for instance in instances if instance not in having)
        await asyncio.gather(*(self._attempt(self._load, one, model) for one in lacking))
        for instance in having:  # One at a time, so that the others can take its requests.
            if model not in self.failures:
                await self._attempt(self._update, instance, model)
        await self._candidates.end(model, has_loaded=model not in self.failures)

    def _changing_with_steps(self, instance: Instance, changed: Iterable[str]) -> Sequence[str]:
        """Return the ensembles that change along with a step, and may not suit it meanwhile."""
        own = self._plan[instance].keys() & changed
        return [name for name in own if len(own.intersection(instance.with_steps([name]))) > 1]

    async def run(self, changed: Iterable[str]) -> None:
        tasks: dict[str, asyncio.Task[None]] = {}
        async with AsyncExitStack() as pauses:
            for instance in self._plan:
                if ensembles := self._changing_with_steps(instance, changed):
                    users = (user for name in ensembles for user in instance.users_of(name))
                    await pauses.enter_async_context(instance.pausing(users, self._seconds))
            for models in self._plan.values():
                for name in (name for name in models if name not in tasks):
                    steps = {step: tasks[step] for step in models[name].steps if step in tasks}
                    tasks[name] = asyncio.create_task(self._bring(name, steps))
            await asyncio.gather(*tasks.values())
            await asyncio.gather(*(instance.refresh() for instance in self._plan))
        for instance, models in self._plan.items():
            for name in models.keys() - instance.ready.keys() - self.failures.keys():
                self._note_failure(instance, name, f"it is {instance.state_of(name)}.")
