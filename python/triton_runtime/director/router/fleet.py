"""All the instances, and what is said of them."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any

from triton_runtime.base.text import Json
from triton_runtime.director.config import Config
from triton_runtime.director.ledger import PROFILE, Holdings
from triton_runtime.director.router.events import Events
from triton_runtime.director.router.member import Member, in_thread
from triton_runtime.host.gpus import Gpu
from triton_runtime.serving.live import health

LOOK_SECONDS = 1
MEMORY_SECONDS = 0.5


class Fleet:
    def __init__(
        self,
        config: Config,
        ledger: Holdings,
        events: Events,
        read_gpus: Callable[[], Sequence[Gpu]],
        limits: tuple[int, float],
    ) -> None:
        self.config, self.ledger, self.events, self._read_gpus = config, ledger, events, read_gpus
        self.members = {
            n: Member(one, config.mark(one), limits) for n, one in config.instances.items()
        }

    def __iter__(self) -> Iterator[Member]:
        return iter(self.members.values())

    async def refresh(self) -> None:
        await asyncio.gather(*(member.refresh() for member in self))

    async def gpus(self) -> Sequence[Gpu]:
        is_needed = any(member.instance.gpus for member in self)
        return await in_thread(self._read_gpus) if is_needed else []

    async def memory(self) -> list[Json]:
        fields = ("index", "name", "memory_total_mib", "memory_free_mib")
        return [{name: getattr(gpu, name) for name in fields} for gpu in await self.gpus()]

    def occupants(self, member: Member) -> set[str]:
        """With those that it will load when it is back."""
        return member.loaded | self.ledger.models(member.name)

    def _instance(self, member: Member) -> Json:
        models = (
            {
                "name": name,
                "health": health.READY if name in member.ready else member.state_of(name),
                "held_by": [vars(holder) for holder in self.ledger.holders(member.name, name)],
            }
            for name in sorted(self.occupants(member))
        )
        return {
            "name": member.name,
            "gpus": member.instance.gpus,
            "url": member.client.url(),
            "pid": member.server.pid if member.server and not member.problem else None,
            "problem": member.problem,
            "models": list(models),
        }

    def faults(self) -> Iterator[str]:
        for member in self:
            if member.problem:
                yield f"{member.name} is down: {member.problem}"
            else:
                for name in sorted(self.ledger.models(member.name) - member.ready.keys()):
                    yield f"{name} on {member.name} is {member.state_of(name)}"

    def status(self) -> Json:
        return {
            "healthy": not any(self.faults()),
            "loaded_profiles": sorted(h.name for h in self.ledger.holdings if h.kind == PROFILE),
            "instances": list(map(self._instance, self)),
        }

    async def _watch(self, member: Member) -> None:
        known = self._instance(member)
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            await member.refresh()
            if known != (known := self._instance(member)):
                self.events.publish("instance", **known)

    async def report_memory(self) -> None:
        if self.events.has_listeners:
            self.events.publish("memory", gpus=await self.memory())

    async def _watch_memory(self) -> None:
        """With no GPU too, since it also shows a listener that the stream is alive."""
        while True:
            await asyncio.sleep(MEMORY_SECONDS)
            await self.report_memory()

    def watches(self) -> list[Coroutine[Any, Any, None]]:
        return [self._watch_memory(), *map(self._watch, self)]
