"""A session with bfloat16 tensors, which we hold as uint16 and ONNX Runtime cannot."""

import ctypes
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime import OrtValue

ONNX_BFLOAT16 = 16


def _array(value: Any) -> NDArray[Any]:
    if value.data_type() != "tensor(bfloat16)":
        return np.array(value.numpy())
    bits = np.empty(value.shape(), np.uint16)
    ctypes.memmove(bits.ctypes.data, value.data_ptr(), bits.nbytes)
    return bits


@dataclass(frozen=True)
class Runtime:
    """A session that takes and gives the bits."""

    session: Any
    inputs: Collection[str]

    def run(self, names: Sequence[str], feed: dict[str, NDArray[Any]], options: Any) -> list[Any]:
        values = {
            name: OrtValue.ortvalue_from_numpy_with_onnx_type(array, ONNX_BFLOAT16)
            if name in self.inputs
            else OrtValue.ortvalue_from_numpy(array)
            for name, array in feed.items()
        }
        return list(map(_array, self.session.run_with_ort_values(names, values, options)))
