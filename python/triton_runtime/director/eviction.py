"""Making room for a model that a request has asked for."""

import asyncio
import time
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from triton_runtime.base.errors import Error
from triton_runtime.base.process import in_thread
from triton_runtime.repository.needs import Needs
from triton_runtime.repository.reader import read_repository
from triton_runtime.repository.target import NEWEST, Target
from triton_runtime.server.ledger import DEPLOYMENT, PROFILE
from triton_runtime.server.model_set.staging import needs_of
from triton_runtime.server.pool.capacity import FreeMemory, objections
from triton_runtime.server.pool.instance import POLL_SECONDS, REQUEST_SECONDS, Instance
from triton_runtime.server.pool.instance_pool import InstancePool
from triton_runtime.server.pool.progress import Report

# A model that has only just answered is probably about to be asked again.
QUIET_SECONDS = 1
LASTING = (PROFILE, DEPLOYMENT)


class Evictable(NamedTuple):
    """A loaded model that neither a profile nor the file holds."""

    used_at: float
    model: str
    instance: Instance


class Eviction:
    def __init__(self, pool: InstancePool) -> None:
        self._pool, self._ledger, self._loader = pool, pool.ledger, pool.loader

    def _sharing_memory(self, instance: Instance) -> list[Instance]:
        """Return those whose models take the same memory: of a GPU, or else of the host."""
        own = instance.spec
        return [
            other
            for other in self._pool
            if other is instance or own.shares_gpu(other.spec) or not own.gpus
        ]

    def _lasting(self, instance: Instance) -> list[str]:
        held = self._ledger.holdings
        return [m for who in held if who.kind in LASTING for m in held[who].get(instance.name, ())]

    def _needs(self, names: Collection[str]) -> dict[str, Needs]:
        target = Target(NEWEST, opens_artifacts=False)
        found = read_repository(self._pool.deployment.served_repository, target, names)
        return {name: needs_of(model) for name, model in found.models.items() if not model.errors}

    async def _could_fit(self, instance: Instance, needs: Mapping[str, Needs]) -> bool:
        """Return whether it would fit beside the models that stay. If not, none is unloaded."""
        staying = {one.spec: self._lasting(one) for one in self._sharing_memory(instance)}
        try:
            plan = {
                one: await in_thread(partial(self._needs, staying[one]))
                for one in staying
                if staying[one]
            }
        except (Error, OSError):  # The files of one have gone, and its size is unknown.
            plan = {}
        plan[instance.spec] = {**plan.get(instance.spec, {}), **needs}
        return not objections(plan, staying, FreeMemory.of_empty(await self._pool.gpus()))

    def _evictable(self, instance: Instance, needed: Collection[str]) -> Iterator[Evictable]:
        """Yield the models that may go. A step leaves with its ensemble."""
        for one in self._sharing_memory(instance):
            steps = (step for found in one.models for step, _ in found.steps)
            staying = {*self._lasting(one), *steps, *(needed if one is instance else ())}
            for model in one.loaded - staying:
                is_idle = model in one.ready and not one.busy[model]
                yield Evictable(one.used_at[model] if is_idle else time.monotonic(), model, one)

    def _least_used(self, instance: Instance, needed: Collection[str]) -> Evictable | None:
        return min(
            self._evictable(instance, needed), key=lambda victim: victim.used_at, default=None
        )

    async def _next_quiet(self, instance: Instance, needed: Collection[str]) -> Evictable | None:
        """Return the least recently used model, once it has finished answering."""
        deadline = time.monotonic() + REQUEST_SECONDS
        while (victim := self._least_used(instance, needed)) and time.monotonic() < deadline:
            if victim.used_at < time.monotonic() - QUIET_SECONDS:
                return victim
            await asyncio.sleep(POLL_SECONDS)
        return None

    async def make_room(self, needs: Mapping[str, Needs], report: Report) -> Instance | None:
        """Unload models until an instance has room, and return that one if there is any."""
        able = [one for one in self._pool if one.is_up() and await self._could_fit(one, needs)]
        oldest = {one: victim.used_at for one in able if (victim := self._least_used(one, needs))}
        if (instance := min(oldest, key=oldest.__getitem__, default=None)) is None:
            return None
        while await self._loader.objections({instance: needs}, checks_memory=True):
            if (victim := await self._next_quiet(instance, needs)) is None:
                return None
            await self._loader.unload(victim.model, [victim.instance], report)
        return instance
