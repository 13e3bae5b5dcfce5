"""onnxruntime with no server, as the judge of answers and of speed. It runs in a venv."""

import json
import sys
import time
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

RANDOM = np.random.default_rng(0)
DATATYPES = {"int64": "INT64", "float32": "FP32"}


def _feed(session: Any, tokens: int, batch: int) -> dict[str, NDArray[Any]]:
    """With no tokens, noise in the shape of the only input."""
    if not tokens:
        (only,) = session.get_inputs()
        return {only.name: RANDOM.normal(size=(batch, *only.shape[1:])).astype(np.float32)}
    ids = RANDOM.integers(1000, 30000, (batch, tokens))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def examples(session: Any, *lengths: int) -> object:
    """A request of each length, with its right answer."""
    return [
        [
            [
                {"name": name, "datatype": DATATYPES[array.dtype.name], "shape": array.shape}
                | {"data": array.round(4).ravel().tolist()}
                for name, array in feed.items()
            ],
            session.run(None, {n: a.round(4) for n, a in feed.items()})[0].ravel().tolist(),
        ]
        for feed in (_feed(session, tokens, 1) for tokens in lengths)
    ]


def rate(session: Any, tokens: int, batch: int, milliseconds: int) -> object:
    """Rows a second, and the milliseconds of CPU for each."""
    feed, rows = _feed(session, tokens, batch), 0
    for _ in range(2):
        session.run(None, feed)
    start, spent = time.perf_counter(), time.process_time()
    while (taken := time.perf_counter() - start) < milliseconds / 1000:
        session.run(None, feed)
        rows += batch
    return rows / taken, 1000 * (time.process_time() - spent) / rows


if __name__ == "__main__":
    _, job, model, *numbers = sys.argv
    function: Any = {"examples": examples, "rate": rate}[job]
    print(json.dumps(function(onnxruntime.InferenceSession(model), *map(int, numbers))))
