"""Running requests in slices, so that they take turns and memory grows only with a slice.

Short requests are answered while Triton waits. A long one goes to a thread, and is answered later.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
from hub_tasks import Ask, SliceSizes
from hub_turns import SLICE_SECONDS, Turns

from triton_backend.batches import BadRequest, Tensors
from triton_backend.signals import show_progress

Answer = Tensors | Exception
Result = TypeVar("Result")

# Further long requests wait for one of these to end.
LONG_REQUESTS = 16
# An input that is larger than any slice stays decoded between its turns, so few may be in hand.
OVERSIZED_REQUESTS = 2
MAX_ANSWER_BYTES = 2**28


class Job(NamedTuple):
    ask: Ask
    costs: Sequence[float]
    """The estimated cost of each row, in the task's own unit."""


def _leading(costs: Sequence[float], budget: float) -> int:
    """Return how many of the first costs fit the budget, and at least one."""
    total = 0.0
    for count, cost in enumerate(costs):
        total += cost
        if total > budget:
            return max(count, 1)
    return len(costs)


def _size(tensors: Tensors) -> int:
    """Return the bytes of these outputs."""
    size = 0
    for tensor in tensors.values():
        size += sum(map(len, tensor.flat)) if tensor.dtype == object else tensor.nbytes
    return size


class Scheduler:
    def __init__(
        self,
        answer: Callable[[Sequence[Ask]], list[Answer]],
        validate: Callable[[Ask], None],
        sizes: SliceSizes,
    ) -> None:
        """Schedule calls to `answer`. `validate` raises BadRequest, and does not run the model."""
        self._answer, self._validate = answer, validate
        self._sizes, self._turns = sizes, Turns()
        self._budget = sizes.least
        """The cost that this model, on this host, gets through in a slice's time."""
        self._for_long = ThreadPoolExecutor(LONG_REQUESTS)
        self._for_oversized = ThreadPoolExecutor(OVERSIZED_REQUESTS)

    def is_short(self, job: Job) -> bool:
        return sum(job.costs) <= self._budget

    def _run(self, asks: Sequence[Ask], cost: float) -> list[Answer]:
        """Answer one slice, and learn from its time how large the next should be."""
        start = time.monotonic()
        answers = self._answer(asks)
        seconds = max(time.monotonic() - start, 1e-6)
        # The time of a small slice is mostly overhead, and says little about a full one.
        if seconds > SLICE_SECONDS or 2 * cost > self._budget:
            fitting = min(cost * SLICE_SECONDS / seconds, 4 * self._budget, self._sizes.most)
            self._budget = max(fitting, self._sizes.least)
        show_progress()
        return answers

    def answer_short(self, jobs: Sequence[Job]) -> list[Answer]:
        """Answer these requests, in as few runs as memory allows."""
        totals = [sum(job.costs) for job in jobs]
        answers: list[Answer] = []
        while (start := len(answers)) < len(jobs):
            end = start + _leading(totals[start:], self._sizes.most)
            with self._turns.for_short_requests():
                answers += self._run([job.ask for job in jobs[start:end]], sum(totals[start:end]))
        return answers

    def _in_slices(
        self, job: Job, order: Sequence[int], work: Callable[[Ask, float], Result]
    ) -> Iterator[Result]:
        """Call `work` with each slice of the rows in this order and its cost, in a turn each."""
        costs, start = [job.costs[row] for row in order], 0
        while start < len(order):
            with self._turns.for_long_request(job.ask.ticket):
                end = start + _leading(costs[start:], self._budget)
                result = work(job.ask.part(order[start:end]), sum(costs[start:end]))
            yield result
            start = end

    def _validate_in_order(self, job: Job) -> None:
        """Raise the refusal of the request's first faulty row."""
        for _ in self._in_slices(job, range(len(job.costs)), lambda ask, _: self._validate(ask)):
            show_progress()

    def _answer_long(self, job: Job) -> Tensors:
        # Rows of like size need little padding, and one that is too long is likely to come first.
        order = sorted(range(len(job.costs)), key=lambda row: -job.costs[row])
        parts, size = [], 0
        for (part,) in self._in_slices(job, order, lambda ask, cost: self._run([ask], cost)):
            if isinstance(part, BadRequest) and len(order) > 1:
                # Whether a request is long depends on the host's speed, and its refusal must not.
                self._validate_in_order(job)
            if isinstance(part, Exception):
                raise part
            parts.append(part)
            if (size := size + _size(part)) > MAX_ANSWER_BYTES:
                cause = f"the answer is over the limit of {MAX_ANSWER_BYTES >> 20} MiB."
                raise BadRequest(f"{cause} Send fewer inputs at once.")
        places = np.argsort(order)
        return {name: np.concatenate([one[name] for one in parts])[places] for name in parts[0]}

    def start_long(self, job: Job, deliver: Callable[[Answer], None]) -> None:
        """Begin to answer a request in another thread, which calls `deliver` at the end."""

        def carry_out() -> None:
            answer: Answer
            try:
                answer = self._answer_long(job)
            except Exception as error:
                answer = error
            deliver(answer)

        is_oversized = max(job.costs) > self._sizes.most
        (self._for_oversized if is_oversized else self._for_long).submit(carry_out)

    def close(self) -> None:
        """Wait for the long requests, which Triton does not count as running."""
        self._for_long.shutdown()
        self._for_oversized.shutdown()
