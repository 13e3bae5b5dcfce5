"""Choosing among a director's instances for a model that is loaded by its name."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from triton_runtime.director.eviction import Eviction
from triton_runtime.server.pool.errors import NoRoom
from triton_runtime.server.pool.instance import Instance
from triton_runtime.server.pool.instance_pool import InstancePool
from triton_runtime.server.pool.placer import PlacementRequest, Placer


class DirectorPlacer(Placer):
    def __init__(self, pool: InstancePool) -> None:
        self._pool, self._eviction, self._evicting = pool, Eviction(pool), asyncio.Lock()

    async def _choose(self, request: PlacementRequest) -> Sequence[str]:
        """Return where the model is, or else the best instance that has room for it."""
        pool, model = self._pool, request.model
        await pool.refresh()
        if having := [one.name for one in pool if model in pool.loader.occupants(one)]:
            return having
        profiles = pool.deployment.profiles.values()

        def rank(instance: Instance) -> tuple[object, ...]:
            is_named = any(model in profile.get(instance.name, ()) for profile in profiles)
            width = len(instance.spec.gpus or ()) or 1.5  # One GPU, then the CPU, then several.
            return not instance.is_up(), not is_named, width, len(pool.loader.occupants(instance))

        refusals: list[str] = []
        for instance in sorted(pool, key=rank):
            lines = await pool.loader.objections({instance: request.needs}, request.checks_memory)
            if not lines:
                return [instance.name]
            refusals += lines
        raise NoRoom(refusals)

    async def _place_by_eviction(self, request: PlacementRequest) -> None:
        while instance := await self._eviction.make_room(request.needs, request.report):
            with suppress(NoRoom):  # Another load has taken it meanwhile.
                return await request.load_on([instance.name])
        return await request.load_on(await self._choose(request))  # Its refusal says what is short.

    async def place(self, request: PlacementRequest) -> None:
        try:
            await request.load_on(await self._choose(request))
        except NoRoom:
            if not request.may_evict:
                raise
            async with self._evicting:
                await self._place_by_eviction(request)
