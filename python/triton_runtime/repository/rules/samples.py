"""Warm-up samples, which Triton sends as requests while it loads a model."""

import math
import re
from pathlib import Path
from typing import Any

from triton_runtime.repository.findings import FieldPath, shape_text
from triton_runtime.repository.model import Model
from triton_runtime.repository.rules.tensors import dims_fit
from triton_runtime.repository.schema import type_name


def check_data_file(model: Model, at: FieldPath, path: Path, tensor: Any) -> None:
    if not path.is_file():
        model.error(at, f"the data file {path} is missing.", "Add it there.")
    elif type_name(tensor) != "TYPE_STRING":
        bits = re.search(r"\d+$", type_name(tensor))
        needed = math.prod(tensor.dims[:32]) * (int(bits[0]) // 8 if bits else 1)
        if (size := path.stat().st_size) < needed:
            cause = f"{path} has {size} bytes, and the tensor needs {needed}."
            model.error(at, cause, "Write the whole tensor as raw bytes.")


def _check_input(model: Model, at: FieldPath, name: str, sample: Any, declared: Any) -> None:
    title = f"the warm-up input {name!r}"
    if declared is not None and declared.data_type and sample.data_type != declared.data_type:
        model.error(at, f"{title} is {type_name(sample)}.", f"Use {type_name(declared)}.")
    expected = declared.dims if declared is not None and declared.dims else sample.dims
    if -1 in sample.dims or not dims_fit(sample.dims, expected):
        fix = f"Use {shape_text(expected)}, with no batch dimension and a size for each -1."
        model.error(at, f"{title} has the dims {shape_text(sample.dims)}.", fix)
    elif sample.HasField("input_data_file"):
        check_data_file(model, at, model.path / "warmup" / sample.input_data_file, sample)
    elif sample.WhichOneof("input_data_type") is None:
        model.error(at, f"{title} has no data.", "Set zero_data, random_data or input_data_file.")


def check(model: Model) -> None:
    inputs = {tensor.name: tensor for tensor in model.config.input}
    for index, sample in enumerate(model.config.model_warmup):
        at = ("model_warmup", index)
        if sample.batch_size == 0:
            model.warn(at, "Triton skips a warm-up sample with no batch_size.", "Set it to 1.")
            continue
        if sample.batch_size > max(model.config.max_batch_size, 1):
            cause = f"the warm-up batch_size {sample.batch_size} is above max_batch_size."
            certain = model.config.max_batch_size > 0 or not model.may_complete_itself
            model.error((*at, "batch_size"), cause, "Lower it.", certain=certain)
        for name in sorted(sample.inputs):
            _check_input(model, (*at, "inputs", name), name, sample.inputs[name], inputs.get(name))
        extra = [name for name in sample.inputs if name not in inputs]
        for name, tensor in inputs.items():
            if name not in sample.inputs and not tensor.optional:
                fix = f"Is {extra[0]!r} meant for it?" if extra else "Add it."
                model.error(at, f"the warm-up sample lacks the input {name!r}.", fix)
