"""The director's own routes: those of its profiles, and its restart."""

from dataclasses import dataclass
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from triton_runtime.base.errors import describe
from triton_runtime.deployment import Placement
from triton_runtime.deployment.toml_file import Faults
from triton_runtime.director.restarts import Restarts
from triton_runtime.gateway.control import ControlRoutes, parameters_of, require_among
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.front import Rule
from triton_runtime.gateway.keys import OPERATORS
from triton_runtime.server.ledger import ON_DEMAND, PROFILE, Holder
from triton_runtime.server.pool.instance_pool import InstancePool
from triton_runtime.server.pool.progress import Report


@dataclass(frozen=True)
class DirectorRoutes:
    pool: InstancePool
    control: ControlRoutes
    restarts: Restarts

    def _require_sound_file(self, profile: str | None = None) -> None:
        """Raise the file's fault, unless it leaves this profile known and untouched."""
        fault = self.pool.file.fault
        is_in_it = isinstance(fault, Faults) and fault.touches(("profiles", profile or ""))
        if fault and (is_in_it or profile not in self.pool.deployment.profiles):
            raise ApiError(400, "\n".join(describe(fault)))

    def _require_unchanged(self, instance: str) -> None:
        """Raise unless the file has the instance on the GPUs and the ports that it started with."""
        if self.pool.file.newest.instances.get(instance) != self.pool.deployment.instances.get(
            instance
        ):
            fix = "Stop the whole director, and start it again."
            raise ApiError(409, f"The instance {instance} has changed. {fix}")

    async def _placement_of(self, profile: str) -> Placement:
        """Return a profile as the file has it now, so that editing one needs no restart."""
        await self.pool.file.refresh()
        self._require_sound_file(profile)
        profiles = self.pool.deployment.profiles
        require_among("profile", profile, profiles)
        for instance in profiles[profile]:
            self._require_unchanged(instance)
        return profiles[profile]

    async def profile(self, request: Request) -> Response:
        placement = await self._placement_of(name := request.path_params["name"])
        own = {source.label for source in self.pool.deployment.sources if source.is_repository}
        records = self.pool.models.repository.records
        others = sorted(model for model in records if records[model].source not in own)
        return JSONResponse({"name": name, "models": placement, "from_sources": others})

    async def load(self, request: Request) -> Response:
        given = await parameters_of(request, "check_memory", "update")
        placement = await self._placement_of(name := request.path_params["name"])
        begin = partial(self.pool.load_for, Holder(PROFILE, name), placement, given.load_options)
        return await self.control.answer(request, begin)

    async def _unload(self, holder: Holder, placement: Placement, report: Report) -> None:
        """Unload a profile. `placement` is the file's, which covers a load that was cut short."""
        pool = self.pool
        async with pool.loader.locking([*placement, *pool.ledger.holdings.get(holder, ())]):
            held = pool.ledger.holdings.get(holder) or {
                name: pool.instances[name].with_steps(models) for name, models in placement.items()
            }
            passing = [Holder(ON_DEMAND, model) for models in held.values() for model in models]
            await pool.loader.release([holder, *passing], held, report)

    async def unload(self, request: Request) -> Response:
        await parameters_of(request)
        holder = Holder(PROFILE, request.path_params["name"])
        placement = self.pool.ledger.holdings.get(holder) or await self._placement_of(holder.name)
        work = partial(self._unload, holder, placement)
        return await self.control.answer(
            request, partial(self.pool.changes.begin, "unload", holder, work)
        )

    async def restart(self, request: Request) -> Response:
        await parameters_of(request)
        await self.pool.file.refresh()
        self._require_sound_file()
        for instance in (*self.pool.deployment.instances, *self.pool.file.newest.instances):
            self._require_unchanged(instance)
        return await self.control.answer(request, self.restarts.begin)

    def rules(self) -> list[Rule]:
        profile = "/director/profiles/{name}"
        return [
            Rule(OPERATORS, "GET", "/director/status", self.control.status),
            Rule(OPERATORS, "GET", "/director/events", self.control.events),
            Rule(OPERATORS, "POST", "/director/restart", self.restart),
            Rule(OPERATORS, "GET", profile, self.profile),
            Rule(OPERATORS, "POST", f"{profile}/load", self.load),
            Rule(OPERATORS, "POST", f"{profile}/unload", self.unload),
        ]
