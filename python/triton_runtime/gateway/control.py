"""The routes that show and change what an instance pool has loaded."""

import json
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from triton_runtime.base.errors import did_you_mean
from triton_runtime.base.text import Json
from triton_runtime.gateway.body import Body
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.front import Rule
from triton_runtime.gateway.keys import ANYONE, OPERATORS, Gate
from triton_runtime.gateway.origins import require_own_site
from triton_runtime.gateway.routing import PoolRouter
from triton_runtime.host.releases import StartedFrom
from triton_runtime.server.ledger import MODEL, Holder
from triton_runtime.server.live import health
from triton_runtime.server.pool.changes import Change
from triton_runtime.server.pool.errors import ChangeError
from triton_runtime.server.pool.instance_pool import InstancePool
from triton_runtime.server.pool.loader import LoadOptions
from triton_runtime.server.pool.status import full_status, quick_status

MAX_BODY_BYTES = 2**16
UPLOAD = "The config and file: parameters upload code, and are refused. Use the repository."


class Parameters(BaseModel, strict=True):
    instance: str = ""  # Not optional: it may be left out, but null is refused.
    check_memory: bool = True
    update: bool = False
    unload_dependents: bool = False

    @property
    def load_options(self) -> LoadOptions:
        return LoadOptions(self.check_memory, self.update)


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


async def parameters_of(request: Request, *known: str) -> Parameters:
    """Return a request's parameters. None of its body ever reaches an instance."""
    given = (await _fields(request)).get("parameters", {})
    if not isinstance(given, dict):
        raise ApiError(400, "parameters is not a JSON object.")
    if any(name == "config" or name.startswith("file:") for name in given):
        raise ApiError(403, UPLOAD)
    try:
        parameters = Parameters.model_validate(given)
    except ValidationError as error:
        name, cause = error.errors()[0]["loc"][0], error.errors()[0]["msg"]
        raise ApiError(400, f"The parameter {name!r} is wrong. {cause}.") from None
    if stray := [name for name in given if name not in known]:
        takes = ", ".join(known) or "none"
        raise ApiError(400, f"The parameter {stray[0][:200]!r} is wrong. This takes {takes}.")
    return parameters


def require_among(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        guess = did_you_mean(name, known) or f" It has {', '.join(known) or 'none'}."
        raise ApiError(404, f"The deployment has no {kind} {name[:200]!r}.{guess}")


@dataclass(frozen=True)
class ControlRoutes:
    router: PoolRouter
    gate: Gate
    """Admits those who may change what is loaded."""
    started_from: StartedFrom | None

    @property
    def pool(self) -> InstancePool:
        return self.router.pool

    def _stream(self, begin: Callable[[], Json]) -> Response:
        async def lines() -> AsyncIterator[str]:
            async with aclosing(self.pool.events.stream(begin)) as events:
                async for event in events:
                    yield f"data: {json.dumps(event)}\n\n"

        headers = {"Cache-Control": "no-store"}
        return StreamingResponse(lines(), headers=headers, media_type="text/event-stream")

    async def answer(self, request: Request, begin: Callable[[], Change]) -> Response:
        """Begin a change, and answer with its events or else with its outcome."""
        require_own_site(request.scope)
        if "text/event-stream" in request.headers.get("accept", ""):
            return self._stream(lambda: begin().started)
        try:
            return JSONResponse(await begin().outcome())
        except ChangeError as error:
            raise ApiError(error.status, str(error)) from None

    def _instance_in(self, given: Parameters) -> str | None:
        if "instance" not in given.model_fields_set:
            return None
        require_among("instance", given.instance, self.pool.instances)
        return given.instance

    def _model_in(self, request: Request) -> str:
        name: str = request.path_params["name"]
        if Holder(MODEL, name) not in self.pool.ledger.holdings:
            self.router.require_known(name)
        return name

    async def load(self, request: Request) -> Response:
        self.gate.admit(request.scope, OPERATORS)
        given = await parameters_of(request, "instance", "check_memory", "update")
        instance, name = self._instance_in(given), self._model_in(request)
        return await self.answer(
            request, partial(self.pool.load, name, instance, given.load_options)
        )

    async def unload(self, request: Request) -> Response:
        self.gate.admit(request.scope, OPERATORS)
        given = await parameters_of(request, "instance", "unload_dependents")
        instance, name = self._instance_in(given), self._model_in(request)
        return await self.answer(request, partial(self.pool.unload, name, instance))

    async def reload(self, request: Request) -> Response:
        self.gate.admit(request.scope, OPERATORS)
        given = await parameters_of(request, "check_memory", "update")
        return await self.answer(request, partial(self.pool.reload, given.load_options))

    async def index(self, request: Request) -> Response:
        """Answer as Triton does, and add the instances that have each version."""
        only_ready = (await _fields(request)).get("ready")
        await self.pool.refresh()
        entries: dict[tuple[str, str | None], Json] = {}
        seen = [(model, instance) for instance in self.pool for model in instance.models]
        for model, instance in sorted(seen, key=lambda pair: pair[0].state != health.READY):
            if model.state != health.NOT_LOADED and (model.state == health.READY or not only_ready):
                is_tritons = model.state in ("ready", "loading", "unloading")
                state = model.state if is_tritons else "unavailable"
                fields = {"name": model.name, "version": model.version, "state": state.upper()}
                fields |= {"reason": model.problem} if model.problem else {}
                entry = entries.setdefault((model.name, model.version), {**fields, "instances": []})
                if entry["state"] == state.upper():
                    entry["instances"].append(instance.name)
        listed = {name for name, _ in entries}
        catalog = () if only_ready else self.pool.models.repository.records
        rest = [{"name": name} for name in catalog if name not in listed]
        return JSONResponse(sorted([*entries.values(), *rest], key=lambda entry: entry["name"]))

    async def status(self, _: Request) -> Response:
        return JSONResponse(await full_status(self.pool, self.started_from))

    async def events(self, _: Request) -> Response:
        return self._stream(
            lambda: {"event": "status", **quick_status(self.pool, self.started_from)}
        )

    def rules(self) -> list[Rule]:
        model = "/v2/repository/models/{name}"
        return [
            Rule(OPERATORS, "POST", "/v2/repository/index", self.index),
            Rule(OPERATORS, "GET", "/deployment/status", self.status),
            Rule(OPERATORS, "GET", "/deployment/events", self.events),
            # These ask our own gate, which under `run` wants the admin key even on loopback.
            Rule(ANYONE, "POST", f"{model}/load", self.load),
            Rule(ANYONE, "POST", f"{model}/unload", self.unload),
            Rule(ANYONE, "POST", "/deployment/reload", self.reload),
        ]
