"""One Triton: a lane for each model, and its errors as a client should see them."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from psutil import Process
from starlette.types import Scope, Send

from triton_runtime.client.http import ASKING_SECONDS, Client, model_route
from triton_runtime.gateway import exchange
from triton_runtime.gateway.body import Body
from triton_runtime.gateway.failures import ApiError, Recovering, too_late
from triton_runtime.gateway.lanes import Lane, Room, unattended
from triton_runtime.gateway.over_grpc import OverGrpc, TritonSays
from triton_runtime.gateway.stub_check import StubCheck
from triton_runtime.gateway.upstream import Call, Inputs, ModelRoute, Outputs
from triton_runtime.host.launch import find_server
from triton_runtime.host.ports import Endpoint
from triton_runtime.host.processes import is_alive
from triton_runtime.serving.live.bulletin import Bulletin
from triton_runtime.serving.live.health import first_line

if TYPE_CHECKING:
    from triton_runtime.gateway.over_http import OverHttp

Result = TypeVar("Result")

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


class Triton:
    """Make it inside the event loop."""

    def __init__(
        self,
        title: str,
        endpoints: Sequence[Endpoint],
        limits: tuple[int, float],
        keys: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        """`limits` are the most requests for a model, and the seconds after which it is hung.

        `keys` are the headers that each protocol wants.
        """
        self._title, self._keys = title, keys or {}
        self._endpoints = {endpoint.protocol: endpoint for endpoint in endpoints}
        # A call may wait for one batch before its own.
        self._most, self._patience = limits[0], limits[1] and 2 * limits[1] + MARGIN_SECONDS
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
        return {model: len(lane.waiting) for model, lane in self._lanes.items()}

    def server(self, model: str | None = None) -> Process | None:
        if not (self._process and is_alive(self._process)):
            self._process = find_server(self._endpoints["grpc"])
        return self._process

    async def _bulletin(self) -> Bulletin:
        return await asyncio.to_thread(lambda: Bulletin.of(self.server()))

    async def _recovering(self, model: str, cause: str) -> Recovering | None:
        """Triton says the same of a model that is being repaired as of one that never was."""
        if DYING.search(cause):
            return Recovering(model, "its stub process died")
        if ABSENT.search(cause) and model in (await self._bulletin()).returning:
            return Recovering(model, "it is being loaded again")
        return None

    async def _explain(self, model: str, status: int, cause: str) -> ApiError:
        # NVIDIA's backend reports this as an internal error, inside a traceback.
        if too_long := TOO_LONG.search(cause):
            return ApiError(400, too_long[0], code="context_length_exceeded")
        return await self._recovering(model, cause) or ApiError(status, f"{first_line(cause)}.")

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
        return Room.for_model(config, [await self._room(name) for name in names], self._most)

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
        repairs = (await self._bulletin()).repairs if slow else {}
        for model, lane in slow.items():
            lane.refusal = None
            for name in lane.room.models & repairs.keys():
                failure = partial(Recovering, name, (repair := repairs[name]).problem)
                lane.refusal = lane.refusal if repair.ended_at else failure
                lane.give_up(repair.ended_at or math.inf, failure)
            if self._patience:
                lane.give_up(now - self._patience, partial(too_late, model))

    async def _keep_tending(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            with suppress(OSError):  # As when descriptors have run out.
                await self._tend()

    async def infer(self, call: Call) -> Outputs:
        running = (await self._lane(call.model)).run(partial(self.grpc.infer, call), call.shape[0])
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

    async def run_in_turn(
        self, model: str, work: Callable[[], Coroutine[Any, Any, Result]], rows: int
    ) -> Result:
        """Run a client's own gRPC call from the model's queue, which never cancels it."""
        if lane := await self._lane_if_loaded(model):
            return await lane.run(work, rows)
        return await asyncio.shield(unattended(work()))

    async def pass_on(
        self,
        route: ModelRoute,
        scope: Scope,
        body: Body,
        send: Send,
        secret: Collection[bytes] = KEYS,
    ) -> None:
        """A body that is still arriving skips the queue, or its sender could hold up the rest."""
        if scope["method"] not in ("GET", "POST"):  # Triton's answer to HEAD is not valid HTTP.
            raise ApiError(405, "Use GET or POST here.")
        model, lane = route.model, await self._lane_if_loaded(route.model)
        sending = partial(self.http.pass_on, route.path, model, scope, body, secret)
        if lane and scope["method"] == "POST" and not body.has_more:
            reply = await lane.run(sending, discard=lambda one: one.close())
        else:
            reply = await sending()
        exchange.current().cleanup.callback(reply.close)
        said = b""
        if reply.status >= 400:
            said = b"".join([piece async for piece in self.http.pieces(reply, model)])
            if failure := await self._recovering(model, said.decode(errors="replace")):
                raise failure
        await self.http.relay(reply, model, send, said)
