"""Running out of memory, injected into an engine on the CPU."""

import weakref

import numpy as np
import pytest

from triton_backend.batches import Engine, Request, Runner

TENSOR = {"name": "x", "dims": [-1], "allow_ragged_batch": False}


def runner(most_rows, max_batch_size=8, cause="CUDA out of memory."):
    config = {"input": [TENSOR], "output": [TENSOR], "batch_input": [], "batch_output": []}
    earlier = weakref.WeakValueDictionary()

    def run(_names, feed):
        assert not earlier, "the memory of a failed run is still held"
        earlier[0] = activations = feed["x"] * 2
        if len(activations) > most_rows:
            raise RuntimeError(cause)
        return [activations.copy()]

    return Runner(Engine(run), config | {"max_batch_size": max_batch_size}, print)


def test_a_batch_and_then_a_request_are_split_until_they_fit():
    arrays = [np.arange(rows * 2).reshape(rows, 2) for rows in (1, 5, 2)]
    answers = runner(2).answer([Request({"x": array}, []) for array in arrays])
    assert [answer["x"].tolist() for answer in answers] == [(a * 2).tolist() for a in arrays]


@pytest.mark.parametrize(
    "options",
    [{"most_rows": 0}, {"most_rows": 2, "max_batch_size": 0}, {"most_rows": 2, "cause": "bad"}],
)
def test_what_splitting_cannot_help_or_may_change_fails(options):
    (answer,) = runner(**options).answer([Request({"x": np.ones((4, 2))}, [])])
    assert isinstance(answer, RuntimeError)
