"""The instances of a deployment, and the one description of how they are.

Under `triton-serve` this is all that the gateway needs. `InstancePool` adds loading and unloading.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from psutil import Process

from triton_runtime.base.process import in_thread
from triton_runtime.deployment import Deployment, Mode
from triton_runtime.host.gpus import Gpu
from triton_runtime.host.invocation import Invocation
from triton_runtime.server.live import health
from triton_runtime.server.live.supervisor_state import SupervisorState
from triton_runtime.server.pool.instance import Instance
from triton_runtime.server.status.content import REMEMBERED_SECONDS, ContentHashes, Hashed


class InstanceSnapshot(NamedTuple):
    """One Triton as it is now. The status, the metrics and the dashboard are all made from it."""

    name: str
    server: Process | None
    problem: str | None
    """Why it is down, if it is."""
    has_gpus: bool
    """Whether its models are known to be on them, so that the host's memory tells little."""
    models: Sequence[tuple[health.Health, Hashed]]
    supervisor: SupervisorState


class InstanceGroup:
    def __init__(
        self, deployment: Deployment, hashes: ContentHashes, read_gpus: Callable[[], Sequence[Gpu]]
    ) -> None:
        self._deployment, self.hashes, self._read_gpus = deployment, hashes, read_gpus
        self.instances = {
            name: Instance(spec, deployment.mark_of(name))
            for name, spec in deployment.instances.items()
        }

    @property
    def deployment(self) -> Deployment:
        return self._deployment

    def __iter__(self) -> Iterator[Instance]:
        return iter(self.instances.values())

    async def refresh(self) -> None:
        await asyncio.gather(*(instance.refresh() for instance in self))

    async def _refresh_if_single(self) -> None:
        """A director goes by its last poll, so that one frozen instance holds up no answer."""
        if self.deployment.mode is Mode.DIRECTOR:
            return
        await self.refresh()
        (instance,) = self
        if instance.problem:  # The supervisor is our own parent, so it can still be asked.
            instance.supervisor = await in_thread(lambda: SupervisorState.of(Process()))

    async def gpus(self) -> Sequence[Gpu]:
        is_needed = any(instance.spec.gpus != () for instance in self)
        return await in_thread(self._read_gpus) if is_needed else []

    def _problem_of(self, instance: Instance) -> str | None:
        if instance.problem and self.deployment.mode is not Mode.DIRECTOR:
            return "it does not answer, and may be starting"
        return instance.problem

    def _faults_of(self, instance: Instance) -> Iterator[str]:
        """Yield why a Triton that chooses its own models is not ready."""
        flags = Invocation(instance.spec.flags)
        loaded = [model for model in instance.models if model.is_loaded]
        if not loaded and flags.loads_all:
            yield "No model is loaded"
            return
        # The first start needed them all, but a restart goes on without one that no longer loads.
        needed = list(loaded)
        if self.deployment.has_fixed_models and flags.exits_on_error:
            needed += [model for model in instance.models if model.state == "failed"]
        yield from (f"{one.name}: {one.problem}" for one in needed if one.state != health.READY)
        absent = set(instance.supervisor.returning) - {model.name for model in loaded}
        yield from (f"{name} is being loaded again" for name in sorted(absent))

    def known_faults(self) -> Iterator[str]:
        for instance in self:
            if problem := self._problem_of(instance):
                yield f"{instance.name} is down: {problem}"
            else:
                yield from self._faults_of(instance)

    async def faults(self) -> list[str]:
        """Return why the deployment is not ready."""
        await self._refresh_if_single()
        return list(self.known_faults())

    def _snapshot(self, instance: Instance, hash_seconds: float) -> InstanceSnapshot:
        server, problem = instance.server, self._problem_of(instance)
        models = self.hashes.of(server, instance.models, hash_seconds)
        has_gpus = bool(instance.spec.gpus)
        return InstanceSnapshot(
            instance.name, server, problem, has_gpus, models, instance.supervisor
        )

    async def snapshots(self, hash_seconds: float = REMEMBERED_SECONDS) -> list[InstanceSnapshot]:
        """Describe each instance. A model's content hash may be `hash_seconds` old."""
        await self._refresh_if_single()
        taking = (partial(self._snapshot, instance, hash_seconds) for instance in self)
        return await asyncio.gather(*map(in_thread, taking))
