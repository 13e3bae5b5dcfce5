"""A director's profiles, as its dashboard shows them."""

import time

from triton_runtime.base.text import Json
from triton_runtime.deployment import Placement
from triton_runtime.gateway.dashboard.scene import PoolScene
from triton_runtime.server.ledger import PROFILE, Holder
from triton_runtime.server.live import health
from triton_runtime.server.pool.progress import Progress


class DirectorScene(PoolScene):
    def is_changing(self) -> bool:
        return any(progress.ended_at is None for progress in self.pool.changes.latest.values())

    def _present(self, instance: str, name: str) -> tuple[str, str | None]:
        """Return a model's state and problem. The file may have an instance that is not running."""
        running = self.pool.instances.get(instance)
        if running is None or running.problem:
            return "down", None
        if name in running.ready:
            return health.READY, None
        return (found := running.health_of(name)).state, found.problem

    def _model(self, instance: str, name: str, progress: Progress | None) -> Json:
        """Describe a model as it is now, or as a running or failed change has it."""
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
        held = self.pool.ledger.holdings.get(Holder(PROFILE, name))
        progress = self.pool.changes.latest.get(name)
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
        """Describe each profile, with any that has left the file and is still loaded."""
        held = (who.name for who in self.pool.ledger.holdings if who.kind == PROFILE)
        in_file = self.pool.deployment.profiles
        names = dict.fromkeys([*in_file, *held])
        return [self._profile(name, in_file.get(name, {})) for name in names]
