"""Inputs and outputs: names, types, dims, reshapes, labels and ragged batches."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from triton_runtime.base.errors import did_you_mean
from triton_runtime.repository.config import undeclared
from triton_runtime.repository.findings import FieldPath, names_text, shape_text
from triton_runtime.repository.model import Model
from triton_runtime.repository.schema import declared, enum_name, type_name

CONFINES_LABELS = (2, 66)


def dims_fit(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(
        a == b or -1 in (a, b) for a, b in zip(first, second, strict=True)
    )


def choose_from(name: str, known: Sequence[str]) -> str:
    """A fix for a tensor name that isn't among the `known`."""
    return did_you_mean(name, known).strip() or f"Use one of: {names_text(known)}."


def _runs(dims: Sequence[int]) -> list[int]:
    """The element counts between variable dimensions, which a reshape must keep."""
    counts = [1]
    for size in dims:
        if size == -1:
            counts.append(1)
        else:
            counts[-1] = min(counts[-1] * size, 2**64)
    return counts


def _check_shape(model: Model, at: FieldPath, tensor: Any) -> None:
    title, dims, shape = f"{at[0]} {tensor.name!r}", tensor.dims, tensor.reshape.shape
    if not dims:
        if not model.may_complete_itself:
            fix = "Give its dims without the batch dimension; for one value, dims: [1]."
            model.error(at, f"{title} has no dims.", fix)
    elif any(size < 1 and size != -1 for size in (*dims, *shape)):
        cause = f"{title} has a dimension below 1 in its dims or reshape."
        model.error((*at, "dims"), cause, "Use a size of at least 1, or -1 for any size.")
    elif not tensor.HasField("reshape"):
        return
    elif not shape and model.config.max_batch_size == 0:
        cause = f"{title} has an empty reshape, which with no batching would make a scalar."
        fix = "Remove the reshape, or set max_batch_size."
        model.error((*at, "reshape"), cause, fix, certain=not model.may_complete_itself)
    elif _runs(dims) != _runs(shape):
        cause = f"{title} cannot reshape {shape_text(dims)} to {shape_text(shape)}."
        model.error((*at, "reshape"), cause, "Keep the number of elements on each side of a -1.")


def _check_tensor(model: Model, at: FieldPath, tensor: Any) -> None:
    title = f"{at[0]} {tensor.name!r}"
    if not tensor.name:
        model.error(at, f"an {at[0]} has no name.", "Give it one.")
    if not tensor.data_type and not model.may_complete_itself:
        model.error(at, f"{title} has no data_type.", "Give it one, such as TYPE_FP32.")
    _check_shape(model, at, tensor)
    if at[0] == "input" and tensor.format and tensor.dims and len(tensor.dims) != 3:
        cause = f"{title} has {enum_name(tensor, 'format')}, which needs exactly 3 dims."
        model.error((*at, "format"), cause, "Leave the batch dimension out, or remove format.")
    for flag in ("is_shape_tensor", "is_non_linear_format_io"):
        if getattr(tensor, flag) and model.config.platform != "tensorrt_plan":
            model.error((*at, flag), f"{title} has {flag}, which only TensorRT has.", "Remove it.")


def _is_inside(path: Path, model: Model) -> bool:
    return path.resolve().is_relative_to(model.path.resolve())


def _check_labels(model: Model, at: FieldPath, tensor: Any) -> None:
    name, at = tensor.label_filename, (*at, "label_filename")
    if not (path := model.path / name.lstrip("/")).exists():
        misplaced = next((model.path / str(v) / name for v in model.served), path)
        fix = f"Move {misplaced} beside the config." if misplaced.exists() else "Add it there."
        model.error(at, f"the label file {name!r} is not beside the config.", fix)
    elif model.target.version >= CONFINES_LABELS and not _is_inside(path, model):
        cause = f"the label file {name!r} leads out of the model, which Triton refuses from 2.66."
        model.warn(at, cause, "Put a copy there, as packages, run and models add do.")
    elif path.is_file() and tensor.dims and min(tensor.dims) > 0:
        with path.open("rb") as file:
            count = sum(1 for _ in file)
        if count < (classes := math.prod(tensor.dims[:8])):
            model.warn(at, f"{name} has {count} labels for {classes} classes.", "Add the rest.")


def _check_ragged(model: Model) -> None:
    config = model.config
    inputs = dict.fromkeys(tensor.name for tensor in config.input)
    outputs = dict.fromkeys(tensor.name for tensor in config.output)
    for side in ("batch_input", "batch_output"):
        for index, batch in enumerate(getattr(config, side)):
            at = (side, index)
            if len(batch.source_input) != 1:
                model.error(at, f"a {side} takes exactly one source_input.", "Name one input.")
            if side == "batch_input" and type_name(batch) not in ("TYPE_INT32", "TYPE_FP32"):
                model.error(at, f"it is {type_name(batch)}.", "Use TYPE_INT32 or TYPE_FP32.")
            if side == "batch_output" and len(set(batch.target_name)) < len(batch.target_name):
                model.error(at, "it has a target_name twice.", "Keep only one.")
            references = [(name, "input", inputs) for name in batch.source_input]
            if side == "batch_output":
                references += [(name, "output", outputs) for name in batch.target_name]
            for name, kind, known in references:
                if name not in known:
                    cause, certain = f"there is no {kind} {name!r}.", not model.may_complete_itself
                    model.error(at, cause, choose_from(name, list(known)), certain=certain)


def _check_presence(model: Model) -> None:
    if not model.may_complete_itself and (gap := undeclared(model)):
        # Triton takes a request's batch size from its inputs.
        config, (cause, fix) = model.config, gap
        certain = not config.input and (config.max_batch_size > 0 or not config.output)
        cause += ", and nothing fills that in" + (", so it cannot answer." if certain else ".")
        model.error((), cause, fix, certain=certain)


def check(model: Model) -> None:
    config = model.config
    if config.max_batch_size < 0:
        model.error(("max_batch_size",), "max_batch_size is negative.", "Use 0 for no batching.")
    seen = set()
    for at, tensor in declared(config):
        _check_tensor(model, at, tensor)
        if (at[0], tensor.name) in seen:
            # Triton then counts two inputs, and no request can give it the second.
            certain = at[0] == "input" and not tensor.optional
            cause = f"{at[0]} {tensor.name!r} is declared twice."
            model.error(at, cause, "Remove or rename one.", certain=certain)
        seen.add((at[0], tensor.name))
        if at[0] == "output" and tensor.label_filename:
            _check_labels(model, at, tensor)
    _check_ragged(model)
    _check_presence(model)
