"""Reading an ONNX file's structure without its weights, in memory that doesn't grow with them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import onnx
from google.protobuf.message import DecodeError

from triton_runtime.base.text import Json
from triton_runtime.base.walk import with_steps
from triton_runtime.repository.onnx import WHOLE_SHAPE, Damaged, Demands, Signature, Tensor

# Shape inference reads small tensors, such as a Reshape's target, so those are kept.
SMALL_BYTES = 1024
MAX_DEPTH = 100
FIXED_WIDTHS = {1: 8, 5: 4}
VARINT, DELIMITED = 0, 2

ELEMENTS = {number: name for name, number in onnx.TensorProto.DataType.items()}
RENAMED = {"FLOAT": "FP32", "DOUBLE": "FP64", "FLOAT16": "FP16", "BFLOAT16": "BF16"}

# On the ONNX project's test models, ONNX Runtime infers less than the onnx package only for these.
INFERRED_DIFFERENTLY = {"GroupNormalization", "STFT"}


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise Damaged("it is cut short")
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise Damaged("it is not in ONNX's format")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _without_weights(file: BinaryIO, end: int, descriptor: Any, depth: int = 0) -> bytes:
    """Copy one message, leaving out the large fields of its tensors."""
    kept = bytearray()
    while file.tell() < end:
        key = _read_varint(file)
        field, wire_type = descriptor.fields_by_number.get(key >> 3), key & 7
        if key < 8 or wire_type not in (VARINT, DELIMITED, *FIXED_WIDTHS) or depth > MAX_DEPTH:
            raise Damaged("it is not in ONNX's format")
        if wire_type == VARINT:
            kept += _varint(key) + _varint(_read_varint(file))
            continue
        size = FIXED_WIDTHS.get(wire_type) or _read_varint(file)
        if file.tell() + size > end:
            raise Damaged("it is cut short, or not in ONNX's format")
        if size <= SMALL_BYTES or (field and not field.message_type and field.name[-5:] != "_data"):
            content = file.read(size)
        elif field and field.message_type:
            content = _without_weights(file, file.tell() + size, field.message_type, depth + 1)
        else:
            file.seek(size, 1)
            continue
        kept += _varint(key) + (_varint(len(content)) if wire_type == DELIMITED else b"") + content
    return bytes(kept)


def load(path: Path) -> onnx.ModelProto:
    with path.open("rb") as file:
        structure = _without_weights(file, path.stat().st_size, onnx.ModelProto.DESCRIPTOR)
    try:
        model = onnx.ModelProto.FromString(structure)
    except DecodeError:
        raise Damaged("it is not in ONNX's format") from None
    if not model.HasField("graph") or not model.opset_import:
        raise Damaged("it has no graph or no operator set")
    return model


def tensors(graph: Any) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        for subgraph in (attribute.g, *attribute.graphs):
            yield from tensors(subgraph)


def external_sizes(model: onnx.ModelProto) -> dict[str, int]:
    """Each external data file, and the least size that it must have."""
    sizes: dict[str, int] = {}
    for tensor in tensors(model.graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entries = {entry.key: str(entry.value) for entry in tensor.external_data}
            span = [entries.get(key, "") for key in ("offset", "length")]
            end = sum(int(number) for number in span if number.isdecimal() and len(number) < 20)
            location = entries.get("location", "")
            sizes[location] = max(sizes.get(location, 0), end)
    return sizes


def external_files(path: Path) -> list[str]:
    try:
        return list(external_sizes(load(path)))
    except Damaged:
        return []


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for subgraph in (attribute.g, *attribute.graphs):
                yield from _nodes(subgraph)


def demands(model: onnx.ModelProto) -> Demands:
    def domain(name: str) -> str:
        return "" if name == "ai.onnx" else str(name)

    def called_by(body: Any) -> Iterator[tuple[str, str]]:
        return ((domain(node.domain), str(node.op_type)) for node in _nodes(body))

    own = {(domain(function.domain), function.name): function for function in model.functions}
    called = with_steps(called_by(model.graph), lambda op: called_by(own[op]) if op in own else ())
    operators: dict[str, list[str]] = {}
    for family, name in sorted(set(called) - own.keys()):
        operators.setdefault(family, []).append(name)
    opsets = {domain(opset.domain): opset.version for opset in model.opset_import}
    return Demands(model.ir_version, opsets, operators)


def _type_name(element: int) -> str:
    name = ELEMENTS.get(element, str(element))
    return f"TYPE_{RENAMED.get(name, name)}"


def _declared(value: onnx.ValueInfoProto) -> Tensor:
    if not value.type.HasField("tensor_type"):
        return Tensor(str(value.type.WhichOneof("value")), ())
    tensor = value.type.tensor_type
    sizes = (dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim)
    return Tensor(_type_name(tensor.elem_type), tuple(max(size, -1) for size in sizes))


def _infer_outputs(model: onnx.ModelProto) -> Json:
    """What follows from the inputs alone, with each variable input size given a name."""
    if any(node.op_type in INFERRED_DIFFERENTLY for node in model.graph.node):
        return {}
    blank = onnx.ModelProto()
    blank.CopyFrom(model)
    inputs = {value.name for value in blank.graph.input}
    for value in blank.graph.input:
        for position, dim in enumerate(value.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                dim.dim_param = f"input:{value.name}:{position}"
    for value in blank.graph.output:
        if value.type.HasField("tensor_type") and value.name not in inputs:
            value.type.tensor_type.ClearField("shape")
    del blank.graph.value_info[:]
    try:
        graph = onnx.shape_inference.infer_shapes(blank).graph
    # It raises several unrelated types for graphs that ONNX Runtime accepts.
    except Exception:
        return {}
    return {value.name: value for value in graph.output}


def _refine(declared: onnx.ValueInfoProto, inferred: onnx.ValueInfoProto | None) -> Tensor:
    """Merge as ONNX Runtime does, which knows more operators than we do and folds constants."""
    stated = _declared(declared)
    if inferred is None or not inferred.type.tensor_type.HasField("shape"):
        unsure = [position for position, size in enumerate(stated.shape) if size == -1]
        unknown = frozenset(unsure if stated.shape else [WHOLE_SHAPE])
        return Tensor(stated.data_type, stated.shape, unknown)
    found = _declared(inferred).shape
    given = stated.shape if declared.type.tensor_type.HasField("shape") else (-1,) * len(found)
    if len(given) != len(found):
        return Tensor(stated.data_type, found, frozenset([WHOLE_SHAPE]))
    shape, doubtful = [], set()
    for position, dim in enumerate(inferred.type.tensor_type.shape.dim):
        sizes = {given[position], found[position]} - {-1}
        shape.append(min(sizes) if len(sizes) == 1 else -1)
        if len(sizes) > 1:
            doubtful.add(WHOLE_SHAPE)
        elif not sizes and not dim.dim_param.startswith("input:"):
            doubtful.add(position)
    return Tensor(stated.data_type, tuple(shape), frozenset(doubtful))


def signature(model: onnx.ModelProto) -> Signature:
    graph, inferred = model.graph, _infer_outputs(model)
    constants = {tensor.name for tensor in graph.initializer}
    constants |= {tensor.values.name for tensor in graph.sparse_initializer}
    inputs = {value.name: _declared(value) for value in graph.input}
    return Signature(
        {name: tensor for name, tensor in inputs.items() if name not in constants},
        {name: inputs[name] for name in inputs if name in constants and model.ir_version > 3},
        {value.name: _refine(value, inferred.get(value.name)) for value in graph.output},
    )
