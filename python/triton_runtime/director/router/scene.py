"""The director, as its dashboard shows it."""

import time
from collections.abc import Sequence

from triton_runtime.base.text import Json
from triton_runtime.director.config import Placement
from triton_runtime.director.ledger import PROFILE, Holder
from triton_runtime.director.router.progress import Progress
from triton_runtime.director.router.traffic import Traffic
from triton_runtime.gateway.dashboard.scene import Place, Scene
from triton_runtime.host.gpus import Gpu
from triton_runtime.serving.live import health


class DirectorScene(Scene):
    def __init__(self, traffic: Traffic) -> None:
        self._fleet, self._latest = traffic.fleet, traffic.changes.latest

    async def places(self) -> Sequence[Place]:
        """The fleet looks at them each second anyway."""
        return [
            Place(one.name, one.server, one.models, one.problem, bool(one.instance.gpus))
            for one in self._fleet
        ]

    async def gpus(self) -> Sequence[Gpu]:
        return await self._fleet.gpus()

    async def restock(self) -> None:
        await self._fleet.stock.refresh()

    def is_changing(self) -> bool:
        return any(progress.ended_at is None for progress in self._latest.values())

    def notices(self) -> list[str]:
        stock, fault = self._fleet.stock, self._fleet.file.problem
        fetching = (f"{source} is being fetched." for source in stock.fetching)
        return [*filter(None, [fault]), *stock.problems(), *fetching]

    def _present(self, instance: str, name: str) -> tuple[str, str | None]:
        """Its state and its problem. The file may have an instance that has not been started."""
        member = self._fleet.members.get(instance)
        if member is None or member.problem:
            return "down", None
        if name in member.ready:
            return health.READY, None
        return (found := member.health_of(name)).state, found.problem

    def _model(self, instance: str, name: str, progress: Progress | None) -> Json:
        """What a change says of it while that lasts or has failed, and otherwise how it is now."""
        state, problem = self._present(instance, name)
        entry: Json = {"instance": instance, "model": name, "state": state, "problem": problem}
        if progress is None:
            return entry
        noted = progress.of(instance, name)
        if progress.ended_at is None:
            is_waiting = progress.action == "load" and state == health.NOT_LOADED
            entry |= noted or ({"state": "waiting"} if is_waiting else {})
        elif noted and progress.action == "load" and state == health.READY:
            entry |= {"seconds": noted["seconds"]}
        return entry | (noted | {"state": "failed"} if noted.get("problem") else {})

    def _profile(self, name: str, placement: Placement) -> Json:
        held = self._fleet.ledger.holdings.get(Holder(PROFILE, name))
        progress = self._latest.get(name)
        # The file does not name an ensemble's steps.
        pairs = [*(progress.models if progress and progress.is_news else ())]
        pairs += [(one, m) for own in (held or {}, placement) for one in own for m in own[one]]
        models = [self._model(one, model, progress) for one, model in sorted(set(pairs))]
        entry: Json = {"name": name, "is_loaded": held is not None, "models": models}
        if progress:
            seconds = round((progress.ended_at or time.monotonic()) - progress.began_at, 1)
            entry |= {"action": progress.action, "is_busy": progress.ended_at is None}
            entry |= {"seconds": seconds, "problem": progress.problem}
        return entry

    def profiles(self) -> list[Json]:
        """With any that has left the file and is still loaded."""
        held = (who.name for who in self._fleet.ledger.holdings if who.kind == PROFILE)
        in_file = self._fleet.config.profiles
        names = dict.fromkeys([*in_file, *held])
        return [self._profile(name, in_file.get(name, {})) for name in names]
