"""Implicit state: what a sequence's last step gave, as an input of its next.

Triton stores it only for compiled backends. It does keep each sequence on one instance, and sends
the initial state, so the instance can remember the rest.
"""

from collections.abc import Sequence
from typing import NamedTuple

from triton_backend.batches import Request, Runner, Tensors
from triton_backend.config import Config

START, END = 1, 2


class Step(NamedTuple):
    sequence: int | str
    """0 for the padding of an empty slot."""
    flags: int


class States:
    def __init__(self, runner: Runner, config: Config) -> None:
        sequences = config["sequence_batching"]
        self._runner, self._outputs = runner, [declared["name"] for declared in config["output"]]
        self._names = {state["output_name"]: state["input_name"] for state in sequences["state"]}
        candidates = sequences.get("oldest", {}).get("max_candidate_sequences", 0)
        # Nothing tells us that a sequence has timed out, but only so many can be live.
        self._capacity = 4 * max(config["max_batch_size"], candidates, 1)
        self._states: dict[int | str, Tensors] = {}

    def answer(
        self, requests: Sequence[Request], steps: Sequence[Step]
    ) -> list[Tensors | Exception]:
        carried = [
            {} if step.flags & START else self._states.get(step.sequence, {}) for step in steps
        ]
        wanted = [request.wanted or self._outputs for request in requests]
        answers = self._runner.answer(
            [
                Request(request.inputs | state, [*names, *self._names])
                for request, state, names in zip(requests, carried, wanted, strict=True)
            ]
        )
        for step, state, answer in zip(steps, carried, answers, strict=True):
            self._states.pop(step.sequence, None)
            if not isinstance(answer, Exception):
                state = {name: answer[output].copy() for output, name in self._names.items()}
            if step.sequence and not step.flags & END:
                self._states[step.sequence] = state
        while len(self._states) > self._capacity:
            del self._states[next(iter(self._states))]
        return [
            answer if isinstance(answer, Exception) else {name: answer[name] for name in names}
            for answer, names in zip(answers, wanted, strict=True)
        ]
