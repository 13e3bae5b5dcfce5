"""Loading, reloading and unloading, for one Triton or many. Its state is all on disk."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from triton_runtime.base.process import in_thread
from triton_runtime.base.text import Json
from triton_runtime.deployment import ONLY_INSTANCE, Deployment, Mode, Placement
from triton_runtime.host.gpus import Gpu
from triton_runtime.server.ledger import DEPLOYMENT, MODEL, ON_DEMAND, Holder, Ledger
from triton_runtime.server.model_set import ModelSet
from triton_runtime.server.pool.changes import Change, Changes
from triton_runtime.server.pool.errors import ModelsFailed
from triton_runtime.server.pool.events import Events
from triton_runtime.server.pool.followed import FollowedFile
from triton_runtime.server.pool.group import InstanceGroup, InstanceSnapshot
from triton_runtime.server.pool.instance import Instance
from triton_runtime.server.pool.loader import Loader, LoadOptions, PrivateServer
from triton_runtime.server.pool.placer import PlacementRequest, Placer
from triton_runtime.server.pool.progress import Report
from triton_runtime.server.pool.reloading import Reloader
from triton_runtime.server.pool.sources import SourceFetcher
from triton_runtime.server.status.content import ContentHashes

if TYPE_CHECKING:
    from triton_runtime.deployment.last_good import DeploymentFile

log = logging.getLogger(__name__)

WHOLE = Holder(DEPLOYMENT, "")


class InstancePool(InstanceGroup):
    def __init__(
        self,
        models: ModelSet,
        file: "DeploymentFile | None",
        hashes: ContentHashes,
        read_gpus: Callable[[], Sequence[Gpu]],
        private_server: Callable[[], PrivateServer],
    ) -> None:
        super().__init__(models.deployment, hashes, read_gpus)
        self.models, self.ledger = models, Ledger.read(models.deployment)
        self.file, self.events = FollowedFile(file, models), Events()
        self.changes = Changes(self.events, models.repository.shown, self._closing_fields)
        self.loader = Loader(self, self.ledger, models, private_server)
        self.sources = SourceFetcher(models, self.loader.in_use)
        self.reloader = Reloader(
            self, self.ledger, models, self.loader, self.sources, self.file, self._load_model
        )
        self.placer = Placer()
        # A director starts empty, and then loads these. Under `run` they are in the ledger already.
        self._first_models = set(filter(self.deployment.always_loads, self.deployment.models))
        if self.deployment.serves_in_place:
            self.instances[ONLY_INSTANCE].before_poll = models.repository.mend_links

    @property
    def deployment(self) -> Deployment:
        return self.models.deployment

    async def memory(self) -> list[Json]:
        fields = ("index", "name", "memory_total_mib", "memory_free_mib")
        return [{name: getattr(gpu, name) for name in fields} for gpu in await self.gpus()]

    async def report_memory(self) -> None:
        if self.events.has_listeners:
            self.events.publish("memory", gpus=await self.memory())

    async def _closing_fields(self) -> Json:
        await self.report_memory()
        return {"file_problem": self.file.problem, "needs_restart": self.file.needs_restart}

    def _faults_of(self, instance: Instance) -> Iterator[str]:
        place = f" on {instance.name}" if self.deployment.mode is Mode.DIRECTOR else ""
        for name in sorted(self.ledger.models(instance.name) - instance.ready.keys()):
            if name not in instance.paused:  # Its requests wait, and do not fail.
                yield f"{name}{place} is {instance.state_of(name)}"

    def awaited(self) -> list[str]:
        """Return the models that the deployment was to start with, and that have yet to load."""
        held = (name for instance in self for name in self.ledger.models(instance.name))
        self._first_models -= {*held, *self.reloader.unloaded_by_operator}
        return sorted(
            filter(self.deployment.always_loads, self._first_models & self.deployment.models.keys())
        )

    def known_faults(self) -> Iterator[str]:
        yield from super().known_faults()
        yield from (f"{name} has not loaded yet" for name in self.awaited())

    def _snapshot(self, instance: Instance, hash_seconds: float) -> InstanceSnapshot:
        """Describe an instance. Triton reads snapshots, so only the model set knows of an edit."""
        snapshot, models = super()._snapshot(instance, hash_seconds), []
        for model, (sha256, is_stale) in snapshot.models:
            members = instance.with_steps([model.name]) if model.is_loaded else ()
            models.append((model, (sha256, is_stale or any(map(self.models.is_stale, members)))))
        return snapshot._replace(models=models)

    async def _load_model(
        self, holder: Holder, options: LoadOptions, report: Report, instance: str | None = None
    ) -> None:
        model = holder.name
        async with self.loader.staged([model], options) as staging:
            if problem := staging.problem_of(model):
                raise ModelsFailed([problem])

            async def load_on(instances: Sequence[str]) -> None:
                placement = dict.fromkeys(instances, (model,))
                await self.loader.apply(holder, placement, staging, options, report)

            if instance:
                await load_on([instance])
                return
            needs = await in_thread(partial(staging.needs, [model]))
            may_evict = holder.kind == ON_DEMAND
            await self.placer.place(
                PlacementRequest(model, needs, options.checks_memory, may_evict, load_on, report)
            )

    def load(self, model: str, instance: str | None, options: LoadOptions) -> Change:
        """Load a model by its name, or update it if it is loaded."""
        holder = Holder(MODEL, model)
        work = partial(self._load_model, holder, options, instance=instance)
        return self.changes.begin("load", holder, work)

    def load_on_demand(self, model: str) -> Change:
        """Load a model for a request. If its newest content fails, the last good one answers."""
        holder = Holder(ON_DEMAND, model)

        async def work(report: Report) -> None:
            try:
                await self._load_model(holder, LoadOptions(), report)
            except ModelsFailed as error:
                record = self.models.repository.records.get(model)
                if not (record and record.is_snapshot):
                    raise
                log.warning("%s\nThe last good content of %s is loaded in its place.", error, model)
                await self._load_model(holder, LoadOptions(refreshes=False), report)

        return self.changes.begin("load", holder, work)

    def load_for(self, holder: Holder, placement: Placement, options: LoadOptions) -> Change:
        """Load a set of models that are then held together."""
        return self.changes.begin(
            "load", holder, partial(self.loader.load, holder, placement, options)
        )

    def unload(self, model: str, instance: str | None) -> Change:
        async def work(report: Report) -> None:
            await self.refresh()
            asked = (one for one in self if instance in (None, one.name))
            having = [one for one in asked if model in self.loader.occupants(one)]
            await self.loader.unload(model, having, report)
            self.reloader.unloaded_by_operator.add(model)

        return self.changes.begin("unload", Holder(MODEL, model), work)

    def reload(self, options: LoadOptions) -> Change:
        """Make the deployment what its file and its sources now describe."""
        self.reloader.unloaded_by_operator.clear()
        options = replace(options, is_tried_first=self.deployment.watch)
        return self.changes.begin("reload", WHOLE, partial(self.reloader.reload, options))
