"""The onnx package's own checker, run on a graph without its weights."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from triton_runtime.repository.onnx import file as onnx_file

# The checker refuses these, and ONNX Runtime loads them.
TOLERATED = re.compile(
    r"topologically sorted|Field '(shape|name)' of '(type|graph)'|ir_version|IR version"
    r"|No Op registered for (\w*LayerNormalization|Memcpy\w+|\w+_TRT)|in initializer but not"
)


def _unproduced(graph: Any) -> Iterator[str]:
    """The checker reports these only as a bad order, which we tolerate."""
    made = {value.name for value in (*graph.input, *graph.initializer)}
    made |= {tensor.values.name for tensor in graph.sparse_initializer}
    made |= {"", *(name for node in graph.node for name in node.output)}
    return (name for node in graph.node for name in node.input if name not in made)


def complaint(path: Path) -> str | None:
    model = onnx_file.load(path)
    if name := next(_unproduced(model.graph), None):
        return f"nothing in its graph produces {name!r}"
    for tensor in onnx_file.tensors(model.graph):
        if tensor.dims or tensor.external_data:
            empty = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=[0])
            tensor.CopyFrom(empty)
    if model.graph.sparse_initializer or model.functions:  # Their tensors lost their data too.
        return None
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError as error:
        return None if TOLERATED.search(str(error)) else str(error).splitlines()[0].rstrip(".")
    return None
