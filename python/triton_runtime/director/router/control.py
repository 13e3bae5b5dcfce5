"""The routes that show and change what is loaded."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from triton_runtime.base.errors import did_you_mean
from triton_runtime.base.files import directories_in
from triton_runtime.base.text import Json
from triton_runtime.director.config import Placement
from triton_runtime.director.ledger import MODEL, PROFILE, Holder
from triton_runtime.director.router.changes import Change
from triton_runtime.director.router.fleet import Fleet
from triton_runtime.director.router.traffic import Traffic
from triton_runtime.gateway.body import Body
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.origins import require_own_site
from triton_runtime.serving.live import health

MAX_BODY_BYTES = 2**16
UPLOAD = "The config and file: parameters upload code, and are refused. Use the repository."


class _Parameters(BaseModel, strict=True):
    instance: str = ""  # Not optional: it may be left out, but null is refused.
    check_memory: bool = True
    update: bool = False
    unload_dependents: bool = False


async def _fields(request: Request) -> Json:
    try:
        text = await Body(request.scope, request.receive, MAX_BODY_BYTES).whole()
        if isinstance(fields := json.loads(text.strip() or "{}"), dict):
            return fields
    except ApiError as error:
        raise ApiError(error.status, f"{error} {UPLOAD}") from None
    except (ValueError, RecursionError):
        pass
    raise ApiError(400, "The body is not a JSON object.")


async def _parameters(request: Request, *known: str) -> _Parameters:
    """None of the body ever reaches an instance."""
    given = (await _fields(request)).get("parameters", {})
    if not isinstance(given, dict):
        raise ApiError(400, "parameters is not a JSON object.")
    if any(name == "config" or name.startswith("file:") for name in given):
        raise ApiError(403, UPLOAD)
    try:
        parameters = _Parameters.model_validate(given)
    except ValidationError as error:
        name, cause = error.errors()[0]["loc"][0], error.errors()[0]["msg"]
        raise ApiError(400, f"The parameter {name!r} is wrong. {cause}.") from None
    if stray := [name for name in given if name not in known]:
        takes = ", ".join(known) or "none"
        raise ApiError(400, f"The parameter {stray[0][:200]!r} is wrong. This takes {takes}.")
    return parameters


def _require_among(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        guess = did_you_mean(name, known) or f" It has {', '.join(known) or 'none'}."
        raise ApiError(404, f"The director has no {kind} {name[:200]!r}.{guess}")


@dataclass(frozen=True)
class ControlRoutes:
    traffic: Traffic
    fleet: Fleet

    async def _answer(self, request: Request, begin: Callable[[], Change]) -> Response:
        require_own_site(request.scope)
        if "text/event-stream" in request.headers.get("accept", ""):
            return self.fleet.events.stream(lambda: begin().started)
        return JSONResponse(await begin().outcome())

    async def _profile(self, name: str) -> Placement:
        """From the file as it is now, so that editing a profile needs no restart."""
        await (file := self.fleet.file).refresh()
        file.require_sound(name)
        _require_among("profile", name, file.config.profiles)
        for instance in file.config.profiles[name]:
            file.require_running(instance)
        return file.config.profiles[name]

    async def profile(self, request: Request) -> Response:
        placement = await self._profile(name := request.path_params["name"])
        stocked = sorted(directories_in(self.fleet.config.stock))
        return JSONResponse({"name": name, "models": placement, "from_sources": stocked})

    async def load_profile(self, request: Request) -> Response:
        name, given = (
            request.path_params["name"],
            await _parameters(request, "check_memory", "update"),
        )
        arguments = name, await self._profile(name), given.check_memory, given.update
        return await self._answer(request, lambda: self.traffic.changes.load_profile(*arguments))

    async def unload_profile(self, request: Request) -> Response:
        name, changes = request.path_params["name"], self.traffic.changes
        await _parameters(request)
        held = self.fleet.ledger.holdings.get(Holder(PROFILE, name))
        placement = held or await self._profile(name)
        return await self._answer(request, lambda: changes.unload_profile(name, placement))

    async def restart(self, request: Request) -> Response:
        await _parameters(request)
        await (file := self.fleet.file).refresh()
        file.require_sound()
        for instance in (*file.config.instances, *file.newest.instances):
            file.require_running(instance)
        return await self._answer(request, self.traffic.changes.restart)

    async def change_model(self, action: str, request: Request) -> Response:
        name = request.path_params["name"]
        extra = "check_memory" if action == "load" else "unload_dependents"
        given, changes = await _parameters(request, "instance", extra), self.traffic.changes
        instance = given.instance if "instance" in given.model_fields_set else None
        if instance is not None:
            _require_among("instance", instance, self.fleet.members)
        if Holder(MODEL, name) not in self.fleet.ledger.holdings:
            self.traffic.require_known(name)
        if action == "unload":
            return await self._answer(request, lambda: changes.unload_model(name, instance))
        checks = given.check_memory
        return await self._answer(request, lambda: changes.load_model(name, instance, checks))

    async def index(self, request: Request) -> Response:
        """As Triton's, with the instances that have each version."""
        only_ready = (await _fields(request)).get("ready")
        await self.fleet.refresh()
        entries: dict[tuple[str, str | None], Json] = {}
        seen = [(model, member) for member in self.fleet for model in member.models]
        for model, member in sorted(seen, key=lambda pair: pair[0].state != health.READY):
            if model.state != health.NOT_LOADED and (model.state == health.READY or not only_ready):
                is_tritons = model.state in ("ready", "loading", "unloading")
                state = model.state if is_tritons else "unavailable"
                fields = {"name": model.name, "version": model.version, "state": state.upper()}
                fields |= {"reason": model.problem} if model.problem else {}
                entry = entries.setdefault((model.name, model.version), {**fields, "instances": []})
                entry["instances"] += [member.name] * (entry["state"] == state.upper())
        listed = {name for name, _ in entries}
        catalog = () if only_ready else self.fleet.config.models()
        rest = [{"name": name} for name in catalog if name not in listed]
        return JSONResponse(sorted([*entries.values(), *rest], key=lambda entry: entry["name"]))

    async def status(self, _: Request) -> Response:
        return JSONResponse(await self.fleet.full_status())

    async def events(self, _: Request) -> Response:
        return self.fleet.events.stream(lambda: {"event": "status", **self.fleet.status()})
