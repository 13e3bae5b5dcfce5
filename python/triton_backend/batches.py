"""Answering a batch of requests in as few runs as is safe."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triton_backend import ragged
from triton_backend.config import Config, full_shape, tensors_of
from triton_backend.gpu_faults import in_halves
from triton_backend.pairs import two_at_once
from triton_backend.resident import RunResident

Tensors = dict[str, NDArray[Any]]

JOINED_RUNS_TO_CHECK = 3
TOLERANCE = 1e-3
LONG_RUN_SECONDS = 0.08
# Less work than this does not repay a thread, and fewer requests a second reading of the weights.
LEAST_PAIRED_SECONDS, LEAST_HALVED_REQUESTS = 0.002, 4


class BadRequest(Exception):
    """The client is at fault."""


class Request(NamedTuple):
    inputs: Tensors
    wanted: Collection[str]


@dataclass(frozen=True)
class Engine:
    """A loaded model. Its strings are str, and its bfloat16 is the bits as uint16."""

    run: Callable[[Sequence[str], Tensors], Sequence[Any]]
    """Gives the named outputs for these inputs."""
    scalars: Collection[str] = ()
    """The tensors that lack the last axis, of size 1, which they have in Triton."""
    defaults: Collection[str] = ()
    """The inputs that replace a value of the model's own."""
    client_faults: tuple[type[Exception], ...] = ()
    checks_joined_runs: bool = False
    run_resident: RunResident | None = None
    """If it is on a GPU."""
    runs_in_pairs: bool = False
    """Whether a second thread may call `run`, and two runs end sooner that way."""

    def blame(self, error: Exception) -> Exception:
        is_clients = isinstance(error, (UnicodeDecodeError, *self.client_faults))
        return BadRequest(str(error)) if is_clients else error


def _map_strings(array: NDArray[Any], method: Any) -> NDArray[Any]:
    return np.array([method(item) for item in array.ravel()], object).reshape(array.shape)


def _elements(requests: Iterable[Request]) -> int:
    return sum(array.size for request in requests for array in request.inputs.values())


def _cut(indexes: list[int], seconds: float, least_runs: int) -> Iterator[list[int]]:
    """A longer run saves no more overhead, and no longer fits the CPU's cache."""
    size = -(-len(indexes) // max(round(seconds / LONG_RUN_SECONDS), least_runs))
    return (indexes[start : start + size] for start in range(0, len(indexes), size))


def _agree(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if first.shape != second.shape or first.dtype.kind != "f":
        return np.array_equal(first, second)
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    return bool(np.allclose(first, second, 0, TOLERANCE * float(scale), equal_nan=True))


class Runner:
    def __init__(self, engine: Engine, config: Config, warn: Callable[[str], None]) -> None:
        self._engine, self._config, self._warn = engine, config, warn
        self._is_batched = config["max_batch_size"] > 0
        self._outputs = list(dict.fromkeys(d["name"] for d in tensors_of(config, "output")))
        self._ragged = {d["name"] for d in config["input"] if d["allow_ragged_batch"]}
        self._scalars = set(engine.scalars)
        self._scattered = {
            declared["name"]: (full_shape(declared, config), batch["source_input"][0])
            for batch in config["batch_output"]
            for declared in config["output"]
            if declared["name"] in batch["target_name"]
        }
        self._defaults = set(engine.defaults)
        self._joins = self._is_batched
        self._seconds_an_element = 0.0
        self._checks_left = JOINED_RUNS_TO_CHECK if engine.checks_joined_runs else 0

    def answer(self, requests: Sequence[Request]) -> Sequence[Tensors | Exception]:
        if len(requests) == 1 or not self._joins:
            return list(map(self._alone, requests))
        groups: dict[object, list[int]] = {}
        for index, request in enumerate(requests):
            groups.setdefault(self._compatibility(request), []).append(index)
        answers: dict[int, Tensors | Exception] = {}

        def seconds(indexes: Iterable[int]) -> float:
            return self._seconds_an_element * _elements(requests[index] for index in indexes)

        def work(run: list[int]) -> None:
            answers.update(zip(run, self._together([requests[i] for i in run]), strict=True))

        # A check must end before the next run is joined.
        is_paired = (
            self._engine.runs_in_pairs
            and not (self._checks_left and len(groups) < len(requests))
            and seconds(range(len(requests))) >= LEAST_PAIRED_SECONDS
        )
        is_halved = is_paired and len(groups) == 1 and len(requests) >= LEAST_HALVED_REQUESTS
        runs = [run for one in groups.values() for run in _cut(one, seconds(one), 1 + is_halved)]
        if is_paired and len(runs) > 1:
            two_at_once(work, sorted(runs, key=seconds, reverse=True))
        else:
            for run in runs:
                work(run)
        return [answers[index] for index in range(len(requests))]

    def _compatibility(self, request: Request) -> object:
        """Requests with the same can be one run."""
        if not self._defaults.isdisjoint(request.inputs):
            return object()  # A replaced default would apply to the others too.
        shapes = request.inputs.items()
        return frozenset((n, () if n in self._ragged else array.shape[1:]) for n, array in shapes)

    def _alone(self, request: Request) -> Tensors | Exception:
        try:
            whole, *more = in_halves(partial(self._run_rows, request), self._rows(request))
            return (
                {n: np.concatenate([one[n] for one in (whole, *more)]) for n in whole}
                if more
                else whole
            )
        # An exception that left `execute` would fail every request in the batch.
        except Exception as error:
            return self._engine.blame(error)

    def _rows(self, request: Request) -> range:
        """Empty unless they are known to be independent, and so may run apart."""
        is_plain = not (self._checks_left or self._ragged or self._defaults & request.inputs.keys())
        return range(
            max(map(len, request.inputs.values()), default=0) if self._joins and is_plain else 0
        )

    def _run_rows(self, request: Request, rows: Sequence[int]) -> list[Tensors]:
        if rows:
            inputs = {name: array[rows[0] : rows[-1] + 1] for name, array in request.inputs.items()}
            request = Request(inputs, request.wanted)
        return self._run([request])

    def _together(self, requests: Sequence[Request]) -> Sequence[Tensors | Exception]:
        # A check may have failed earlier in this batch.
        if len(requests) == 1 or not self._joins:
            return list(map(self._alone, requests))
        with suppress(Exception):
            answers = self._run(requests)
            return self._checked(requests, answers) if self._checks_left else answers
        # Halving finds a bad request or fits the memory, and keeps most of them together.
        half = len(requests) // 2
        return [*self._together(requests[:half]), *self._together(requests[half:])]

    def _checked(
        self, requests: Sequence[Request], joined: Sequence[Tensors]
    ) -> Sequence[Tensors | Exception]:
        """For a config that only guessed that the first dimension is a batch."""
        first = requests[0].inputs
        # Equal requests can hide that they affect each other.
        self._checks_left -= any(
            not np.array_equal(first[name], other.inputs[name])
            for other in requests
            for name in first
        )
        alone = list(map(self._alone, requests))
        for own, shared in zip(alone, joined, strict=True):
            if isinstance(own, Exception) or not all(_agree(own[n], shared[n]) for n in own):
                self._warn("requests that share a run affect each other, so each now runs alone.")
                self._joins = False
                break
        return alone

    def _feed(self, requests: Sequence[Request]) -> Tensors:
        feed = {}
        for name, array in requests[0].inputs.items():
            if name in self._ragged:
                array = np.concatenate([request.inputs[name].ravel() for request in requests])
            elif len(requests) > 1:
                array = np.concatenate([request.inputs[name] for request in requests])
            if array.dtype == object:
                array = _map_strings(array, bytes.decode)
            feed[name] = array.reshape(array.shape[:-1]) if name in self._scalars else array
        for batch in self._config["batch_input"]:
            sources = [request.inputs[batch["source_input"][0]] for request in requests]
            description = ragged.describe(batch["kind"], batch["data_type"], sources)
            feed |= dict.fromkeys(batch["target_name"], description)
        return feed

    def _split(
        self, name: str, array: NDArray[Any], requests: Sequence[Request]
    ) -> Sequence[NDArray[Any]]:
        if array.dtype == object:
            array = _map_strings(array, str.encode)
        if name in self._scattered:
            shape, source = self._scattered[name]
            return ragged.scatter(array, shape, [r.inputs[source] for r in requests])
        if array.ndim == 0 or (name in self._scalars and array.ndim == 1 and self._is_batched):
            array = array[..., None]
        if len(requests) == 1:
            return [array]
        pieces, start = [], 0
        for request in requests:
            end = start + len(next(iter(request.inputs.values())))
            pieces.append(array[start:end])
            start = end
        if start != len(array):
            raise ValueError(f"{name} has no row for each row of the inputs")
        return pieces

    def _run(self, requests: Sequence[Request]) -> list[Tensors]:
        names = [n for n in self._outputs if any(n in r.wanted or not r.wanted for r in requests)]
        feed, start = self._feed(requests), time.perf_counter()
        results = self._engine.run(names, feed)
        if not self._engine.run_resident:  # A GPU gains from a run of any length.
            self._seconds_an_element = (time.perf_counter() - start) / max(_elements(requests), 1)
        answers: list[Tensors] = [{} for _ in requests]
        for name, array in zip(names, results, strict=True):
            if array is None:
                raise ValueError(f"the optional output {name} is empty, which Triton cannot send")
            pieces = self._split(name, array, requests)
            for request, answer, piece in zip(requests, answers, pieces, strict=True):
                if name in request.wanted or not request.wanted:
                    answer[name] = piece
        return answers
