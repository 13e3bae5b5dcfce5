"""Each model's queue. It is kept here, since a request can be taken out of it and not of Triton's.

Triton gets only enough to keep the model busy. What it has got always runs to its end, because
cancelling a call can crash Triton 2.51, or keep a replaced model in memory.
"""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from triton_runtime.gateway.failures import ApiError
from triton_runtime.repository.backends import transformers

Result = TypeVar("Result")

# For each instance: the batch that it runs, and the next.
BATCHES_AHEAD = 2

_unattended: set[asyncio.Task[Any]] = set()


def _forget(task: asyncio.Task[Any]) -> None:
    _unattended.discard(task)
    if not task.cancelled():
        task.exception()


def unattended(work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
    """A task that runs on, and fails quietly, when nobody waits for it."""
    _unattended.add(task := asyncio.create_task(work))
    task.add_done_callback(_forget)
    return task


class Room(NamedTuple):
    size: int
    counts_rows: bool = False
    models: frozenset[str] = frozenset()
    """The model itself, and all that it is made of."""
    takes_turns: bool = False
    """Whether it runs long requests in slices, with short ones between them, as Hub models do."""

    @classmethod
    def for_model(cls, config: Any, steps: Sequence["Room"], most: int) -> "Room":
        """`most` is for a model that must see its whole queue, or that has one of its own."""
        batching = config.dynamic_batching
        has_policy = batching.priority_levels or batching.HasField("default_queue_policy")
        streams, has_cache = config.model_transaction_policy.decoupled, config.response_cache.enable
        models = frozenset([config.name]).union(*(step.models for step in steps))
        if streams or has_policy or has_cache or config.HasField("sequence_batching"):
            return cls(most, models=models)
        if steps:
            return cls(min(sum(step.size for step in steps), most), models=models)
        instances = sum(group.count * (len(group.gpus) or 1) for group in config.instance_group)
        rows = config.max_batch_size if config.HasField("dynamic_batching") else 0
        size = BATCHES_AHEAD * (instances or 1) * (rows or 1)
        return cls(size, bool(rows), models, takes_turns=config.backend == transformers.NAME)


@dataclass(eq=False, slots=True)
class _Call:
    work: Callable[[], Coroutine[Any, Any, Any]]
    weight: int
    discard: Callable[[Any], object] | None
    outcome: asyncio.Future[Any]
    queue: "_Queue"


@dataclass(eq=False, slots=True)
class _Queue:
    waiting: OrderedDict[_Call, None] = field(default_factory=OrderedDict)
    used: int = 0
    """The weight of its calls that Triton has."""


class Lane:
    """If the model takes turns, each size of call has a queue, so none waits for a larger one."""

    def __init__(self, room: Room) -> None:
        self.room = room
        self._queues = defaultdict[int, _Queue](_Queue)
        self._running: dict[_Call, float] = {}
        self.refusal: Callable[[], ApiError] | None = None

    @property
    def depth(self) -> int:
        """The number of calls that wait here."""
        return sum(len(queue.waiting) for queue in self._queues.values())

    def busy_since(self) -> float | None:
        return next(iter(self._running.values()), None)

    def _advance(self, queue: _Queue) -> None:
        while queue.waiting and queue.used < self.room.size:
            call, _ = queue.waiting.popitem(last=False)
            if not call.outcome.done():
                self._running[call] = time.monotonic()
                queue.used += call.weight
                unattended(self._carry_out(call))

    def _release(self, call: _Call) -> None:
        if self._running.pop(call, None) is not None:
            call.queue.used -= call.weight

    async def _carry_out(self, call: _Call) -> None:
        try:
            result = await call.work()
        except Exception as error:
            if not call.outcome.done():
                call.outcome.set_exception(error)
        else:
            if not call.outcome.done():
                call.outcome.set_result(result)
            elif call.discard:
                call.discard(result)
        finally:
            self._release(call)
            self._advance(call.queue)

    async def run(
        self,
        work: Callable[[], Coroutine[Any, Any, Result]],
        rows: int = 1,
        discard: Callable[[Result], object] | None = None,
    ) -> Result:
        """`discard` gets a result that nobody is left to take."""
        if self.refusal:
            raise self.refusal()
        outcome: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        # A request may claim any number of rows, and Triton refuses more than a batch.
        weight = min(rows, self.room.size) if self.room.counts_rows else 1
        queue = self._queues[weight.bit_length() if self.room.takes_turns else 0]
        call = _Call(work, weight, discard, outcome, queue)
        queue.waiting[call] = None
        self._advance(queue)
        try:
            return await outcome
        except asyncio.CancelledError:
            queue.waiting.pop(call, None)
            if not (outcome.cancelled() or outcome.exception()) and discard:
                discard(outcome.result())
            raise

    def give_up(self, sent_before: float, failure: Callable[[], ApiError]) -> None:
        """Stop waiting for these calls. While there is a refusal, the queue gets it too."""
        lost = [call for call, sent_at in self._running.items() if sent_at < sent_before]
        if self.refusal:
            lost += (call for queue in self._queues.values() for call in queue.waiting)
        for call in lost:
            self._release(call)
            if not call.outcome.done():
                call.outcome.set_exception(failure())
        for queue in self._queues.values():
            self._advance(queue)
