"""Triton's own schema for config.pbtxt, and reading a config's fields by it."""

from collections.abc import Iterator
from typing import Any

from triton_runtime.base.protocol import messages
from triton_runtime.repository.findings import FieldPath
from triton_runtime.repository.target import Version

# From comparing the schema in each release of tritonclient.
ADDED_IN: dict[str, Version] = {
    "inference.ModelConfig.model_metrics": (2, 52),
    "inference.ModelEnsembling.max_inflight_requests": (2, 63),
}
FLAG_TYPES = {
    "int32_false_true": "TYPE_INT32",
    "fp32_false_true": "TYPE_FP32",
    "bool_false_true": "TYPE_BOOL",
}


def schema() -> Any:
    return messages("model_config_pb2")


def enum_name(message: Any, field: str) -> str:
    number = getattr(message, field)
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return str(value.name if value else number)


def type_name(tensor: Any) -> str:
    return enum_name(tensor, "data_type")


def declared(config: Any) -> Iterator[tuple[FieldPath, Any]]:
    for side in ("input", "output"):
        yield from (((side, index), tensor) for index, tensor in enumerate(getattr(config, side)))


def inner_dims(tensor: Any) -> list[int]:
    """As the backend sees them, without the batch dimension."""
    return list(tensor.reshape.shape if tensor.HasField("reshape") else tensor.dims)


def control_type(control: Any) -> str:
    flags = (name for field, name in FLAG_TYPES.items() if getattr(control, field))
    return next(flags, type_name(control))
