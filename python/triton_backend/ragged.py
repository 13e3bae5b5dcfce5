"""Ragged batches: the inputs that describe one, and an output that is cut to its shapes."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Sequence[NDArray[Any]]


def _item_shapes(arrays: Arrays) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in arrays for _ in range(len(array))]


def _totals(arrays: Arrays) -> list[int]:
    return list(itertools.accumulate(array.size for array in arrays))


# By the `kind` of a batch_input. Each takes its source_input from every request.
DESCRIPTIONS: dict[str, Callable[[Arrays], Any]] = {
    "BATCH_ELEMENT_COUNT": lambda arrays: [array.size for array in arrays],
    "BATCH_ACCUMULATED_ELEMENT_COUNT": _totals,
    "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO": lambda arrays: [0, *_totals(arrays)],
    "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE": lambda arrays: np.zeros(max(a.size for a in arrays)),
    "BATCH_ITEM_SHAPE": _item_shapes,
    "BATCH_ITEM_SHAPE_FLATTEN": lambda arrays: np.ravel(_item_shapes(arrays)),
}


def describe(kind: str, data_type: str, sources: Arrays) -> NDArray[Any]:
    element = np.int32 if data_type == "TYPE_INT32" else np.float32
    return np.asarray(DESCRIPTIONS[kind](sources), element)


def scatter(output: NDArray[Any], shape: Sequence[int], sources: Arrays) -> list[NDArray[Any]]:
    """Each variable size in `shape` is that of the request's source input."""
    shapes = [
        [source.shape[axis] if size == -1 else size for axis, size in enumerate(shape)]
        for source in sources
    ]
    ends = list(itertools.accumulate(int(np.prod(one)) for one in shapes))
    pieces = np.split(output.ravel(), ends[:-1])
    return [piece.reshape(one) for piece, one in zip(pieces, shapes, strict=True)]
