"""Choosing the Triton for a request, and holding the request back while its model is on its way."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from psutil import Process
from starlette.types import Scope, Send

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.base.process import in_thread
from triton_runtime.deployment import Mode
from triton_runtime.gateway import exchange
from triton_runtime.gateway.body import Body
from triton_runtime.gateway.failures import ApiError, Unreachable
from triton_runtime.gateway.origins import require_own_site
from triton_runtime.gateway.triton import Limits, Triton
from triton_runtime.gateway.upstream import Call, Inputs, ModelRoute, Outputs
from triton_runtime.host.invocation import RESTRICTION_FLAGS, Invocation
from triton_runtime.repository.target import NEWEST, Target
from triton_runtime.server.pool.errors import ChangeError
from triton_runtime.server.pool.group import InstanceGroup
from triton_runtime.server.pool.instance import Instance

if TYPE_CHECKING:
    from triton_runtime.server.pool.changes import Change
    from triton_runtime.server.pool.instance_pool import InstancePool

REFRESH_SECONDS = 1


class Router:
    """Sends every request to the only Triton, which says itself if it lacks the model.

    Make it inside the event loop.
    """

    def __init__(self, group: InstanceGroup, limits: Limits) -> None:
        self.group, self._first = group, next(iter(group))
        self.tritons = {}
        for instance in group:
            flags = Invocation(instance.spec.flags)
            keys = {name: dict(flags.restrictions(name).values()) for name in RESTRICTION_FLAGS}
            self.tritons[instance] = Triton(instance.name, instance.spec.endpoints, limits, keys)

    async def choose(
        self, model: str, version: str | None = None, may_load: bool = True
    ) -> Instance:
        """Return the instance for a request, or raise an ApiError that says why none can answer."""
        return self._first

    async def prepare(self, model: str) -> None:
        """Have the model loaded, if a request for it does that."""

    async def dormant(self) -> dict[str, Any]:
        """Return the config of each model that is not loaded, and that a request would load."""
        return {}

    async def _describer(self, model: str) -> Triton:
        return self.tritons[await self.choose(model, may_load=False)]

    async def loaded(self) -> list[str]:
        return await self.tritons[self._first].loaded()

    async def config(self, model: str) -> Any:
        return await (await self._describer(model)).config(model)

    async def version(self, model: str) -> int:
        return await (await self._describer(model)).version(model)

    def server(self, model: str) -> Process | None:
        return self.tritons[self._first].server()

    async def infer(self, call: Call) -> Outputs:
        instance = await self.choose(call.model)
        with instance.working_on(call.model):
            return await self.tritons[instance].infer(call)

    async def stream(self, model: str, inputs: Inputs) -> AsyncIterator[Outputs]:
        instance = await self.choose(model)
        exchange.current().cleanup.enter_context(instance.working_on(model))
        async for outputs in self.tritons[instance].stream(model, inputs):
            yield outputs

    async def pass_on(self, route: ModelRoute, scope: Scope, body: Body, send: Send) -> None:
        """Pass a client's own request on, and try another instance if one cannot be reached."""
        may_load = route.action not in ("ready", "stats")
        for others in reversed(range(len(self.tritons))):
            instance = await self.choose(route.model, route.version, may_load)
            try:
                with instance.working_on(route.model):
                    await self.tritons[instance].pass_on(route, scope, body, send)
                return
            except Unreachable:
                if not others:
                    raise
                await instance.refresh()


class PoolRouter(Router):
    """Routes by what the pool has loaded, and loads a model on demand."""

    def __init__(self, pool: "InstancePool", limits: Limits) -> None:
        super().__init__(pool, limits)
        self.pool, self._is_single = pool, pool.deployment.mode is Mode.RUN
        self._demands: dict[str, Change] = {}
        self._dormant: dict[tuple[str, str], Any] = {}
        self._turn = 0

    def _having(self, model: str, version: str | None = None) -> list[Instance]:
        return [instance for instance in self.pool if instance.serves(model, version)]

    def _least_busy(self, model: str, instances: list[Instance]) -> Instance:
        """Choose among several. Equals take turns, and a sequence stays where its state is."""
        if len(instances) == 1 or instances[0].ready[model][0].keeps_state:
            return instances[0]
        self._turn = (self._turn + 1) % 2**31
        start = self._turn % len(instances)
        return min(instances[start:] + instances[:start], key=lambda one: one.busy.total())

    def _is_known(self, model: str) -> bool:
        return self.pool.models.knows(model) or any(model in one.loaded for one in self.pool)

    def require_known(self, model: str) -> None:
        if self._is_known(model):
            return
        guess = did_you_mean(model, self.pool.models.repository.records)
        if fetching := self.pool.sources.fetching:
            guess = f" {fetching[0]} is still being fetched."
        message = f"The repository has no model {model[:200]!r}.{guess}"
        raise ApiError(404, message, "model", "model_not_found")

    def _why_absent(self, model: str, version: str | None) -> ApiError:
        if version and self._having(model):
            cause = f"{model} has no loaded version {version}."
            return ApiError(404, f"{cause} See its version_policy.")
        for instance in self.pool:
            if model in self.pool.loader.occupants(instance) and model not in instance.leaving:
                state = instance.state_of(model)
                return ApiError(503, f"{model} cannot answer now ({state}). Try again soon.")
        ways = [
            f"run triton-runtime director load {name}"
            for name, placement in self.pool.deployment.profiles.items()
            if any(model in models for models in placement.values())
        ]
        how = ", or ".join([*ways[:1], f"POST to /v2/repository/models/{model}/load"])
        message = f"{model} is not loaded. To load it, {how}."
        return ApiError(404, message, "model", "model_not_found")

    async def _demand(self, model: str) -> None:
        """Load the model for a request. Requests that arrive together share one load."""
        require_own_site(exchange.current().scope)
        if model not in self._demands:
            change = self._demands[model] = self.pool.load_on_demand(model)
            change.task.add_done_callback(lambda _: self._demands.pop(model))
        try:
            await self._demands[model].outcome()
        except ChangeError as error:
            raise ApiError(503, str(error)) from None

    async def _await_resumption(self, model: str, version: str | None) -> None:
        while not self._having(model, version):
            paused = next((instance for instance in self.pool if model in instance.paused), None)
            if paused is None:
                return
            await paused.resumed.wait()

    async def _await_model(self, model: str, version: str | None, may_load: bool) -> None:
        """Wait while the model is being replaced, or load it if it is on demand."""
        exchange.current().is_for(model)
        if not self._is_single:
            # It may have been loaded on an instance directly. A frozen one must not hold us up.
            await asyncio.wait(
                [asyncio.ensure_future(self.pool.refresh())], timeout=REFRESH_SECONDS
            )
        await self._await_resumption(model, version)
        is_held = any(self.pool.ledger.holders(one.name, model) for one in self.pool)
        is_absent = not (is_held or self._having(model))
        if is_absent and may_load and self.pool.deployment.is_on_demand(model):
            await self._demand(model)

    async def choose(
        self, model: str, version: str | None = None, may_load: bool = True
    ) -> Instance:
        if instances := self._having(model, version):
            return self._least_busy(model, instances)
        if not self._is_single:
            if model in self.pool.awaited():
                raise ApiError(503, f"{model} has not loaded yet. Try again soon, or see the log.")
            self.require_known(model)
        if self._is_known(model):
            await self._await_model(model, version, may_load)
        if instances := self._having(model, version):
            return self._least_busy(model, instances)
        if self._is_single and model not in self._first.leaving:
            return self._first  # Triton's own refusal is the one that its clients know.
        raise self._why_absent(model, version)

    async def prepare(self, model: str) -> None:
        if not self._having(model):
            await self.choose(model)

    def _read_dormant(self) -> dict[str, Any]:
        from triton_runtime.repository.reader import read_repository  # Few deployments need it.

        repository, deployment = self.pool.models.repository, self.pool.deployment
        ready = {name for instance in self.pool for name in instance.ready}
        keys = [
            (name, record.generation)
            for name, record in repository.records.items()
            if deployment.is_on_demand(name) and name not in ready
        ]
        known = {key: self._dormant[key] for key in keys if key in self._dormant}
        if new := [key for key in keys if key not in known]:
            with suppress(Error, OSError):  # A model may be going as we read it.
                target = Target(NEWEST, opens_artifacts=False)
                read = read_repository(repository.directory, target, dict(new)).models
                known |= {key: read[key[0]].config for key in new if key[0] in read}
        self._dormant = known
        return {name: config for (name, _), config in known.items() if config is not None}

    async def dormant(self) -> dict[str, Any]:
        deployment = self.pool.deployment
        if not (deployment.load_on_demand or any(map(deployment.is_on_demand, deployment.models))):
            return {}
        return await in_thread(self._read_dormant)

    async def _describer(self, model: str) -> Triton:
        """Return any Triton that has the model, without taking a turn from the requests."""
        having = self._having(model) or [await self.choose(model, may_load=False)]
        return self.tritons[having[0]]

    async def loaded(self) -> list[str]:
        if self._is_single and not self._first.paused:
            return await super().loaded()
        return sorted({name for one in self.pool for name in (*one.ready, *one.paused)})

    def server(self, model: str) -> Process | None:
        if self._is_single:
            return super().server(model)
        return next((instance.server for instance in self._having(model)), None)
