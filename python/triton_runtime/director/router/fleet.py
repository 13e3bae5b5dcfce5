"""All the instances, and what is said of them."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from triton_runtime import __version__
from triton_runtime.base.errors import Error, describe
from triton_runtime.base.text import Json
from triton_runtime.director.config import Config
from triton_runtime.director.ledger import PROFILE, Holdings
from triton_runtime.director.router.events import Events
from triton_runtime.director.router.followed import FollowedFile
from triton_runtime.director.router.member import Member, in_thread
from triton_runtime.director.router.placement import Arrivals, Vacancy, objections
from triton_runtime.director.router.stock import Gather, Stock
from triton_runtime.gateway.serving import Setup
from triton_runtime.host.gpus import Gpu
from triton_runtime.host.releases import StartedFrom
from triton_runtime.serving.live import health

log = logging.getLogger(__name__)

LOOK_SECONDS = 1
SOURCES_SECONDS = 2
MEMORY_SECONDS = 0.5


@dataclass(frozen=True)
class Surroundings:
    """What the router needs of the install and the host."""

    read_gpus: Callable[[], Sequence[Gpu]]
    gather: Gather
    started_from: StartedFrom | None
    upgrade: Callable[[], None]
    """Makes `gather` give the models of the installed release, and not of the router's own."""


def _release(started: StartedFrom | None) -> Json:
    installed = started.installed if started else None
    return {"release": started.release if started else None, "installed_release": installed}


class Fleet:
    def __init__(
        self, file: FollowedFile, ledger: Holdings, around: Surroundings, setup: Setup
    ) -> None:
        self.file, self.ledger, self.events, self.hashes = file, ledger, Events(), setup.hashes
        self._read_gpus, self.started_from = around.read_gpus, around.started_from
        self._upgrade, self._is_upgraded = around.upgrade, False
        self.members = {
            name: Member(instance, self.config.mark(instance), setup.limits)
            for name, instance in self.config.instances.items()
        }
        self.stock = Stock(file, around.gather, self._all_occupants, self._is_ahead_of_instances)

    def _all_occupants(self) -> set[str]:
        return set().union(*map(self.occupants, self))

    def _is_ahead_of_instances(self) -> bool:
        """Return whether the router alone has been restarted since an update, as after a crash."""
        if self._is_upgraded or self.started_from is None:
            return False
        theirs = {member.started_from.release for member in self if member.started_from}
        return bool(theirs - {self.started_from.release})

    def upgrade(self) -> None:
        """Take the models of the installed release, since the instances are about to run it."""
        self._upgrade()
        self._is_upgraded = True

    @property
    def config(self) -> Config:
        return self.file.config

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

    def _tenants(self, member: Member) -> list[str]:
        """For a message."""
        names = sorted(self.occupants(member))
        holders = {name: self.ledger.holders(member.name, name) for name in names}
        return [f"{name} for {held[0]}" if held else name for name, held in holders.items()]

    async def objections(self, arrivals: Arrivals, checks_memory: bool) -> list[str]:
        occupants = {member.instance: self._tenants(member) for member in self}
        vacancy = Vacancy.now(await self.gpus()) if checks_memory else None
        return objections(arrivals, occupants, vacancy)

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
            **_release(member.started_from),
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
            "router": {"pid": os.getpid(), "version": __version__, **_release(self.started_from)},
            "sources": self.stock.status(),
            "file_problem": self.file.problem,
        }

    async def full_status(self) -> Json:
        """With all that takes a look at the disk or the GPUs."""
        await self.file.refresh()
        await asyncio.gather(self.refresh(), self.stock.refresh(SOURCES_SECONDS))
        asking = (partial(self.hashes.of, one.server, one.models, 0) for one in self)
        contents = await asyncio.gather(*map(in_thread, asking))
        status = self.status()
        for instance, hashed in zip(status["instances"], contents, strict=True):
            served = {model.name: content for model, content in hashed if model.is_loaded}
            for model in instance["models"]:
                model["sha256"], model["stale"] = served.get(model["name"], (None, False))
        return {**status, "gpus": await self.memory()}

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

    async def _watch_file(self) -> None:
        said: list[str] = []
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            await self.file.refresh()
            try:
                await self.stock.follow()
            except (Error, OSError) as error:
                if said != (said := describe(error)):
                    log.warning("%s", said[0])

    def watches(self) -> list[Coroutine[Any, Any, None]]:
        return [self._watch_memory(), self._watch_file(), *map(self._watch, self)]
