"""One Triton: a lane for each model, and its errors as a client should see them."""

import asyncio
import json
import math
import re
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from psutil import Process
from starlette.types import Scope, Send

from triton_runtime.client.http import ASKING_SECONDS, Client, model_route
from triton_runtime.gateway import exchange, screening
from triton_runtime.gateway.body import Body
from triton_runtime.gateway.failures import ApiError, Recovering, too_late
from triton_runtime.gateway.lanes import Lane, Room, unattended
from triton_runtime.gateway.over_grpc import OverGrpc, TritonSays
from triton_runtime.gateway.stub_check import StubCheck
from triton_runtime.gateway.tickets import Ticket
from triton_runtime.gateway.upstream import MAX_HUB_CALL_BYTES, Call, Inputs, ModelRoute, Outputs
from triton_runtime.host.launch import find_server
from triton_runtime.host.ports import Endpoint
from triton_runtime.host.processes import is_alive
from triton_runtime.server.live.health import first_line
from triton_runtime.server.live.supervisor_state import SupervisorState
from triton_runtime.settings import Gateway

if TYPE_CHECKING:
    from triton_runtime.gateway.over_http import OverHttp

Result = TypeVar("Result")
Work = Callable[[Mapping[str, str]], Coroutine[Any, Any, Result]]
"""Makes a call to Triton, with these further headers."""

KEYS = (b"admin-key", b"authorization")
TICK_SECONDS = 0.25
ROOM_SECONDS = 5
# For the supervisor to see a hang, and say so.
MARGIN_SECONDS = 10
ABSENT = re.compile(r"unknown model|no available version|not (at )?ready|is stopped|^$")
DYING = re.compile(r"is not healthy|the health mutex")
# An error in a stream has only words.
STREAM_STATUSES = {400: r"^bad request: ", 503: rf"Try again\.$|{ABSENT.pattern}"}
TOO_LONG = re.compile(r"[^\n]*maximum (model|context) length[^\n]*")
# Triton answers these faults of a request with 500.
MALFORMED = re.compile(
    r"failed to (parse the request JSON|get request params)|Unable to (parse|set ')|Expected JSON "
    r"|attempt to (access|get) |Converting keyword: |string correlation ID "
)
NO_SHARED_MEMORY = "Failed to increase the shared memory pool size"


class Limits(NamedTuple):
    gateway: Gateway
    hang_seconds: float


def _client_fault(model: str, cause: str) -> ApiError | None:
    """Return the refusal for an internal error of Triton's that the request itself caused."""
    if MALFORMED.match(cause):
        return ApiError(400, cause)
    if NO_SHARED_MEMORY in cause:
        fix = "Send less at once, or give the server a larger /dev/shm."
        return ApiError(413, f"{model} has no room for these tensors in shared memory. {fix}")
    return None


def _too_large_for(model: str) -> ApiError:
    cause = f"{model} takes up to {MAX_HUB_CALL_BYTES >> 20} MiB in one request."
    return ApiError(413, f"{cause} Send fewer inputs at once.")


def _error_in(reply: bytes) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(reply.decode(errors="replace"))["error"])
    return reply.decode(errors="replace")


async def _run_in(
    lane: Lane, work: Work[Result], rows: int, discard: Callable[[Result], object] | None = None
) -> Result:
    """Run a call from a model's queue. A Hub model drops the rest of one that we give up."""
    if not lane.room.takes_turns:
        return await lane.run(partial(work, {}), rows, discard)
    ticket = Ticket()
    try:
        return await lane.run(partial(ticket.carry, work), rows, discard)
    finally:
        ticket.withdraw()


def require_get_or_post(scope: Scope) -> None:
    """Refuse any other method. Triton's answer to HEAD is not valid HTTP."""
    if scope["method"] not in ("GET", "POST"):
        raise ApiError(405, "Use GET or POST here.")


class Triton:
    """Make it inside the event loop."""

    def __init__(
        self,
        title: str,
        endpoints: Sequence[Endpoint],
        limits: Limits,
        keys: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        """`keys` are the headers that each protocol wants."""
        self._title, self._keys = title, keys or {}
        self._endpoints = {endpoint.protocol: endpoint for endpoint in endpoints}
        self._settings, self._patience = limits.gateway, 0.0
        if limits.hang_seconds:  # A call may wait for one batch before its own.
            self._patience = 2 * limits.hang_seconds + MARGIN_SECONDS
        self.grpc = OverGrpc(self._endpoints["grpc"], self._keys.get("grpc", {}))
        self._process: Process | None = None
        http = self._endpoints["http"]
        control = Client(http.host, http.port, ASKING_SECONDS, self._keys.get("http", {}))
        self._stubs = StubCheck(control, self.server)
        self._lanes: dict[str, Lane] = {}
        self._measured_at: dict[str, float] = {}
        unattended(self._keep_tending())

    @cached_property
    def http(self) -> "OverHttp":
        from triton_runtime.gateway.over_http import OverHttp  # It would be a fifth of the start.

        return OverHttp(self._title, self._endpoints["http"], self._patience)

    @property
    def waiting(self) -> dict[str, int]:
        return {model: lane.depth for model, lane in self._lanes.items()}

    def server(self, model: str | None = None) -> Process | None:
        if not (self._process and is_alive(self._process)):
            self._process = find_server(self._endpoints["grpc"])
        return self._process

    async def _supervisor_state(self) -> SupervisorState:
        return await asyncio.to_thread(lambda: SupervisorState.of(self.server()))

    async def _recovering(self, model: str, cause: str) -> Recovering | None:
        """Triton says the same of a model that is being repaired as of one that never was."""
        if DYING.search(cause):
            return Recovering(model, "its stub process died")
        if ABSENT.search(cause) and model in (await self._supervisor_state()).returning:
            return Recovering(model, "it is being loaded again")
        return None

    async def _explain(self, model: str, status: int, cause: str) -> ApiError:
        # NVIDIA's backend reports this as an internal error, inside a traceback.
        if too_long := TOO_LONG.search(cause):
            return ApiError(400, too_long[0], code="context_length_exceeded")
        known = _client_fault(model, cause) or await self._recovering(model, cause)
        return known or ApiError(status, f"{first_line(cause)}.")

    async def _explaining(self, model: str, call: Coroutine[Any, Any, Result]) -> Result:
        try:
            return await call
        except TritonSays as error:
            raise await self._explain(model, error.status, str(error)) from None

    async def loaded(self) -> list[str]:
        index = await self._explaining("", self.grpc.ask("RepositoryIndex", ready=True))
        return sorted({model.name for model in index.models})

    async def config(self, model: str) -> Any:
        return (await self._explaining(model, self.grpc.ask("ModelConfig", name=model))).config

    async def version(self, model: str) -> int:
        metadata = await self._explaining(model, self.grpc.ask("ModelMetadata", name=model))
        return max(map(int, metadata.versions), default=1)

    async def _room(self, model: str) -> Room:
        config = await self.config(model)
        names = {step.model_name for step in config.ensemble_scheduling.step}
        steps = [await self._room(name) for name in names]
        return Room.for_model(config, steps, self._settings.max_requests)

    async def _lane(self, model: str) -> Lane:
        """Raises ApiError for a model that is not loaded."""
        now = time.monotonic()
        is_suspect = self._stubs.suspects(model)
        if is_suspect or now > self._measured_at[model] + ROOM_SECONDS:
            if model in self._lanes:
                self._measured_at[model] = now
            room = await self._room(model)
            self._lanes.setdefault(model, Lane(room)).room = room
            self._measured_at[model] = now
            if is_suspect:
                await self._stubs.look(model, room.models)
        return self._lanes[model]

    async def _tend(self) -> None:
        """Give up on calls to a failed model. Triton would take a second over each, or for ever."""
        now = time.monotonic()
        slow = {
            model: lane
            for model, lane in self._lanes.items()
            if lane.refusal or (lane.busy_since() or now) < now - TICK_SECONDS
        }
        repairs = (await self._supervisor_state()).repairs if slow else {}
        for model, lane in slow.items():
            lane.refusal = None
            for name in lane.room.models & repairs.keys():
                failure = partial(Recovering, name, (repair := repairs[name]).problem)
                lane.refusal = lane.refusal if repair.ended_at else failure
                lane.give_up(repair.ended_at or math.inf, failure)
            if self._patience and self._stubs.progressed_at(model) < time.time() - self._patience:
                lane.give_up(now - self._patience, partial(too_late, model))

    async def _keep_tending(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            with suppress(OSError):  # As when descriptors have run out.
                await self._tend()

    async def infer(self, call: Call) -> Outputs:
        lane = await self._lane(call.model)
        running = _run_in(lane, partial(self.grpc.infer, call), call.shape[0])
        return await self._explaining(call.model, running)

    async def stream(self, model: str, inputs: Inputs) -> AsyncIterator[Outputs]:
        """Triton notices that we have hung up when it next has something to send."""
        path, keys = model_route(model, "generate_stream"), self._keys.get("http", {})
        posting = partial(self.http.post, path, model, dict(inputs), keys)
        reply = await (await self._lane(model)).run(posting, discard=lambda one: one.close())
        exchange.current().cleanup.callback(reply.close)
        async for event in self.http.events(reply, model):
            if cause := event.get("error"):
                found = (s for s, words in STREAM_STATUSES.items() if re.search(words, cause))
                raise await self._explain(
                    model, next(found, 500), cause.removeprefix("bad request: ")
                )
            yield {name: v if isinstance(v, list) else [v] for name, v in event.items()}

    async def _lane_if_loaded(self, model: str) -> Lane | None:
        """Otherwise Triton's own refusal is the one that its clients know."""
        try:
            lane = await self._lane(model)
        except Recovering:
            exchange.current().is_for(model)
            raise
        except ApiError:
            return None
        exchange.current().is_for(model)
        return lane

    async def require_classifiable(self, model: str, outputs: Collection[str]) -> None:
        if outputs:
            screening.require_classifiable(await self.config(model), outputs)

    async def run_in_turn(self, model: str, work: Work[Result], rows: int) -> Result:
        """Run a client's own gRPC call from the model's queue, which never cancels it."""
        if lane := await self._lane_if_loaded(model):
            if lane.room.takes_turns and exchange.current().held_bytes > MAX_HUB_CALL_BYTES:
                raise _too_large_for(model)
            return await _run_in(lane, work, rows)
        return await asyncio.shield(unattended(work({})))

    async def pass_on(
        self,
        route: ModelRoute,
        scope: Scope,
        body: Body,
        send: Send,
        secret: Collection[bytes] = KEYS,
    ) -> None:
        """Check a client's own request, pass it on, and relay the answer.

        A body that is still arriving skips the queue, or its sender could hold up the rest.
        """
        require_get_or_post(scope)
        model, asked = route.model, None
        if route.action in screening.ACTIONS and scope["method"] == "POST":
            asked = await screening.screen_http(route.action, scope, body, self._settings)
            await self.require_classifiable(model, asked.classified)
        elif not await body.gather(self._settings.max_body_bytes) or body.start:
            raise ApiError(405, "This route takes no body. Send one only in a POST to /infer.")
        lane = await self._lane_if_loaded(model)
        takes_turns = bool(asked and lane and lane.room.takes_turns)
        if takes_turns and not await body.gather(MAX_HUB_CALL_BYTES):
            raise _too_large_for(model)
        # The lane sees a Hub model's progress, and a timeout of the connection would not.
        timed_for = None if takes_turns else model
        sending = partial(self.http.pass_on, route.path, timed_for, scope, body, secret)
        if asked and lane and not body.has_more:
            reply = await _run_in(lane, sending, asked.rows, discard=lambda one: one.close())
        else:
            reply = await sending({})
        exchange.current().cleanup.callback(reply.close)
        said = b""
        if reply.status >= 400:
            said = b"".join([piece async for piece in self.http.pieces(reply, model)])
            failure = _client_fault(model, _error_in(said))
            if failure := failure or await self._recovering(model, said.decode(errors="replace")):
                raise failure
        await self.http.relay(reply, model, send, said)
