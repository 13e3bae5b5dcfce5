"""Changing what the instances hold, with the ledger in step."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from triton_runtime.base.errors import Error
from triton_runtime.base.process import in_thread
from triton_runtime.base.text import Json
from triton_runtime.base.walk import with_steps
from triton_runtime.deployment import InstanceSpec, Placement
from triton_runtime.host import processes
from triton_runtime.host.invocation import Invocation
from triton_runtime.repository.model import Model
from triton_runtime.repository.needs import Needs
from triton_runtime.server.ledger import DEPLOYMENT, MODEL, ON_DEMAND, PROFILE, Holder, Ledger
from triton_runtime.server.model_set import ModelSet
from triton_runtime.server.model_set.staging import Staging
from triton_runtime.server.pool import capacity
from triton_runtime.server.pool.errors import ChangeError, ModelsFailed, NoRoom
from triton_runtime.server.pool.group import InstanceGroup
from triton_runtime.server.pool.instance import Instance
from triton_runtime.server.pool.progress import Report
from triton_runtime.server.pool.rollout import Candidates, Plan, Rollout
from triton_runtime.server.start.tuning import AUTO_COMPLETE_OFF

COMEBACK_SECONDS = 30


class PrivateServer(Protocol):
    """Loads new content in a Triton of its own, which has the settings of the given instance."""

    def problems(
        self, edited: Path, names: Collection[str], instance: InstanceSpec
    ) -> Mapping[str, str]:
        """Try some models of a repository, and return the problem of each that fails."""

    def completed_config(self, model: Model, instance: InstanceSpec) -> Json:
        """Return a model's config after Triton's auto-complete."""


@dataclass(frozen=True)
class LoadOptions:
    checks_memory: bool = True
    update: bool = False
    """Whether to ask the Hub and the buckets for newer content."""
    is_tried_first: bool = False
    """Whether new content must answer in a private Triton before it is served."""
    refreshes: bool = True
    """Without it, the last good content is loaded, whatever its source has now."""


class Loader:
    def __init__(
        self,
        group: InstanceGroup,
        ledger: Ledger,
        models: ModelSet,
        private_server: Callable[[], PrivateServer],
    ) -> None:
        self._group, self._ledger, self._models = group, ledger, models
        self._private_server = private_server
        self.claimed: set[str] = set()
        """The models whose content a change is working on."""
        self._released = asyncio.Event()
        self._retiring = asyncio.Lock()
        """Held while an idle model unloads, which it does with its instance unlocked."""

    def occupants(self, instance: Instance) -> set[str]:
        """Return the models that an instance has, or will load when it is back."""
        return instance.loaded | self._ledger.models(instance.name)

    def in_use(self) -> set[str]:
        return self.claimed.union(*map(self.occupants, self._group))

    def _described_occupants(self, instance: Instance) -> list[str]:
        names = sorted(self.occupants(instance))
        holders = {name: self._ledger.holders(instance.name, name) for name in names}
        return [f"{name} for {held[0]}" if held else name for name, held in holders.items()]

    async def _await_retirement(self) -> None:
        async with self._retiring:
            pass

    async def _objections(self, arrivals: Plan, checks_memory: bool) -> list[str]:
        """Return why there is no room, even once an idle model that is unloading has gone."""
        may_gain_room = self._retiring.locked()
        lines = await self._current_objections(arrivals, checks_memory)
        if lines and may_gain_room:
            await self._await_retirement()
            return await self._current_objections(arrivals, checks_memory)
        return lines

    async def _current_objections(self, arrivals: Plan, checks_memory: bool) -> list[str]:
        gpus = await self._group.gpus()

        def with_gpus(instance: Instance) -> InstanceSpec:
            if instance.spec.gpus is not None:
                return instance.spec
            return replace(instance.spec, gpus=tuple(gpu.index for gpu in gpus))

        occupants = {with_gpus(one): self._described_occupants(one) for one in self._group}
        free = capacity.FreeMemory.now(gpus) if checks_memory else None
        return capacity.objections(
            {with_gpus(one): arrivals[one] for one in arrivals}, occupants, free
        )

    async def objections(self, plan: Plan, checks_memory: bool) -> list[str]:
        """Return why the instances cannot take those models of a plan that they lack."""
        arrivals = {
            instance: {name: one for name, one in needs.items() if name not in instance.loaded}
            for instance, needs in plan.items()
        }
        return await self._objections(arrivals, checks_memory)

    @asynccontextmanager
    async def locking(self, names: Iterable[str]) -> AsyncIterator[None]:
        """Lock these instances and those that share their GPUs, always in the file's order."""
        group = self._group
        own = [group.instances[name].spec for name in names if name in group.instances]
        near = [one for one in group if one.spec in own or any(map(one.spec.shares_gpu, own))]
        async with AsyncExitStack() as held:
            for instance in near:
                await held.enter_async_context(instance.changing)
            await asyncio.gather(*(instance.refresh() for instance in near))
            yield

    @asynccontextmanager
    async def _claiming(self, names: set[str]) -> AsyncIterator[None]:
        while not self.claimed.isdisjoint(names):
            await self._released.wait()
        self.claimed |= names
        try:
            yield
        finally:
            self.claimed -= names
            self._released.set()
            self._released = asyncio.Event()

    def _complete_configs(self, staging: Staging, plan: Plan) -> None:
        """Write out the configs that need auto-complete, if their Triton was started without it.

        That flag holds for a whole server, and adds over a second to each of its loads.
        """
        for instance, needs in plan.items():
            arguments = processes.seen(instance.server.cmdline, []) if instance.server else []
            if not Invocation(arguments).values(AUTO_COMPLETE_OFF):
                continue
            for model in staging.incomplete(needs):
                try:
                    config = self._private_server().completed_config(model, instance.spec)
                    staging.replace_config(model.name, config)
                except Error as error:
                    staging.reject(model.name, str(error))

    def _prune(self) -> None:
        running = (stub for one in self._group for model in one.models for stub in model.stubs)
        directories = list(filter(None, (stub.directory for stub in running)))
        with self._models.repository.lock():
            self._models.repository.prune(self.claimed, directories)

    @asynccontextmanager
    async def staged(self, names: Sequence[str], options: LoadOptions) -> AsyncIterator[Staging]:
        """Get and check these models and their steps, which no other change touches meanwhile."""
        claim = set(names).union(*(instance.with_steps(names) for instance in self._group))
        has_candidates = False
        try:
            while True:
                async with self._claiming(claim):
                    ensembles = {m.name for one in self._group for m in one.models if m.steps}
                    with Staging(self._models) as staging:
                        arguments = names, ensembles, options.update, options.refreshes
                        await in_thread(partial(staging.stage, *arguments))
                        has_candidates = bool(staging.candidates)
                        if claim.issuperset(staging.members):
                            yield staging
                            return
                # Only their configs could tell us of the steps.
                claim = claim | set(staging.members)
        finally:
            if has_candidates:
                await in_thread(self._prune)

    async def _try_first(self, staging: Staging, plan: Plan) -> None:
        """Reject the candidates that fail in a private Triton, if there is room to try them."""
        tried: set[str] = set()
        for instance, needs in plan.items():
            changed = {name: needs[name] for name in (needs.keys() & staging.candidates) - tried}
            if changed and not await self._objections({instance: changed}, checks_memory=True):
                tried |= changed.keys()
                directory = await in_thread(staging.as_it_would_be)
                server = await in_thread(self._private_server)
                trying = partial(server.problems, directory, changed, instance.spec)
                for name, problem in (await in_thread(trying)).items():
                    staging.reject(name, problem)

    def _held_after(
        self, holder: Holder, instance: Instance, asked: Sequence[str], needs: Mapping[str, Needs]
    ) -> list[str]:
        """Return those of the models that are loaded now, and any that the holder had already."""
        before = self._ledger.holdings.get(holder, {}).get(instance.name, ())

        def steps_of(name: str) -> Sequence[str]:
            return needs[name].steps if name in needs and name not in instance.ready else ()

        kept = [
            name for name in asked if name in before or (name in needs and name in instance.ready)
        ]
        return instance.with_steps(with_steps(kept, steps_of))

    async def apply(
        self,
        holder: Holder,
        placement: Placement,
        staging: Staging,
        options: LoadOptions,
        report: Report,
    ) -> None:
        """Load staged models for a holder. Those that load stay, even if others fail."""

        def planned() -> dict[Instance, dict[str, Needs]]:
            return {
                self._group.instances[name]: staging.needs(placement[name]) for name in placement
            }

        async def has_room(instance: Instance, model: str, needs: Needs) -> bool:
            return not await self._objections({instance: {model: needs}}, options.checks_memory)

        plan = await in_thread(planned)
        async with self.locking([*placement, *self._ledger.holdings.get(holder, ())]):
            for instance in plan:
                if not (instance.is_up() or await instance.until(instance.is_up, COMEBACK_SECONDS)):
                    raise ChangeError(
                        503, f"{instance.name} is down: {instance.problem}. See its log."
                    )
            # vLLM fails if another process frees GPU memory while it measures its own.
            if any(one.share for needs in plan.values() for one in needs.values()):
                await self._await_retirement()
            if lines := await self.objections(plan, options.checks_memory):
                raise NoRoom(lines)
            await in_thread(partial(self._complete_configs, staging, plan))
            if options.is_tried_first:
                await self._try_first(staging, plan)
            if staging.problems:
                plan = await in_thread(planned)
            problems = []
            for name, models in placement.items():
                for model in models:
                    if problem := staging.problem_of(model):
                        report(name, model, "failed", problem)
                        problems.append(problem)
            earlier = {instance: self.occupants(instance) for instance in plan}
            candidates = Candidates(self._models.repository, staging)
            rollout = Rollout(self._group, candidates, plan, report, has_room)
            await rollout.run(staging.candidates)

            before = self._ledger.holdings.get(holder, {})
            # A model's holder gathers instances. A profile is what its file now says.
            held = {} if holder.kind == PROFILE else dict(before)
            for instance, needs in plan.items():
                held[instance.name] = self._held_after(
                    holder, instance, placement[instance.name], needs
                )
            added = {
                one.name: [name for name in plan[one] if name not in earlier[one]] for one in plan
            }
            try:
                self._ledger.record({holder: {name: own for name, own in held.items() if own}})
            finally:
                leftovers = {
                    name: [*before.get(name, ()), *added.get(name, ())]
                    for name in {*before, *added}
                }
                await self._drop_unheld(leftovers, report, holder)
        if problems := problems + [line for lines in rollout.failures.values() for line in lines]:
            raise ModelsFailed(problems)

    async def load(
        self, holder: Holder, placement: Placement, options: LoadOptions, report: Report
    ) -> None:
        names = list(dict.fromkeys(name for models in placement.values() for name in models))
        async with self.staged(names, options) as staging:
            await self.apply(holder, placement, staging, options, report)

    async def _drop(self, instance: Instance, models: Sequence[str], report: Report) -> None:
        """Unload these, which have each ensemble after its steps."""
        with instance.refusing(models):
            for model in reversed(models):
                report(instance.name, model, "unloading")
                await instance.unload(model)
                report(instance.name, model, "unloaded")

    async def _drop_unheld(
        self, placement: Placement, report: Report, loading_for: Holder | None = None
    ) -> None:
        unheld: dict[Instance, list[str]] = {}
        for instance in self._group:
            for model in dict.fromkeys(placement.get(instance.name, ())):
                holders = self._ledger.holders(instance.name, model)
                if not holders:
                    unheld.setdefault(instance, []).append(model)
                elif loading_for not in holders:
                    report(instance.name, model, "kept")
        await asyncio.gather(*(self._drop(one, models, report) for one, models in unheld.items()))

    def _strike_off(self, holders: Sequence[Holder], placement: Placement) -> None:
        held = {who: self._ledger.holdings.get(who, {}) for who in holders}
        self._ledger.record(
            {who: {n: m for n, m in own.items() if n not in placement} for who, own in held.items()}
        )

    async def release(
        self, holders: Sequence[Holder], placement: Placement, report: Report
    ) -> None:
        """Take the holders off these instances. The ledger goes first, or they would come back."""
        self._strike_off(holders, placement)
        await self._drop_unheld(placement, report)

    async def retire(self, holder: Holder, is_idle: Callable[[], bool], report: Report) -> None:
        """Release a holder if it is still idle, and let other models load meanwhile.

        Triton takes over a second to end a stub, which is several times a small model's load.
        """
        held = self._ledger.holdings.get(holder, {})
        models = {model for own in held.values() for model in own}
        async with self._claiming(models), AsyncExitStack() as unloading:
            async with self.locking(held):
                # A request or a reload may have come while we waited.
                if not is_idle() or self._ledger.holdings.get(holder) != held:
                    return
                await unloading.enter_async_context(self._retiring)
                self._strike_off([holder], held)
            await self._drop_unheld(held, report)

    async def unload(self, model: str, instances: Sequence[Instance], report: Report) -> None:
        """Unload a model and the steps that only it needs. Raises if something else needs it."""
        own = [Holder(kind, model) for kind in (DEPLOYMENT, MODEL, ON_DEMAND)]
        async with self.locking(instance.name for instance in instances):
            holders = {who for one in instances for who in self._ledger.holders(one.name, model)}
            if others := sorted(holders - set(own)):
                user = f"model {others[0].name}" if others[0].kind == DEPLOYMENT else others[0]
                raise ChangeError(409, f"{model} stays, since the {user} needs it. Unload that.")
            recorded = [self._ledger.holdings.get(who, {}) for who in own]
            leaving = {}
            for instance in instances:
                steps = (name for held in recorded for name in held.get(instance.name, ()))
                leaving[instance.name] = [*steps, *instance.with_steps([model])]
            await self.release(own, leaving, report)
