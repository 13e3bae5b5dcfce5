"""Triton's own schema for config.pbtxt."""

from typing import Any

from triton_runtime.base.protocol import messages
from triton_runtime.repository.target import Version

# From comparing the schema in each release of tritonclient.
ADDED_IN: dict[str, Version] = {
    "inference.ModelConfig.model_metrics": (2, 52),
    "inference.ModelEnsembling.max_inflight_requests": (2, 63),
}


def schema() -> Any:
    return messages("model_config_pb2")


def enum_name(message: Any, field: str) -> str:
    number = getattr(message, field)
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return str(value.name if value else number)


def type_name(tensor: Any) -> str:
    return enum_name(tensor, "data_type")
