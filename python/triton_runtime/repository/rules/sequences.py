"""Sequence batching: controls, strategies and implicit state."""

from typing import Any

from triton_runtime.repository.findings import FieldPath, shape_text
from triton_runtime.repository.model import Model
from triton_runtime.repository.rules.samples import check_data_file
from triton_runtime.repository.rules.scheduling import check_preferred_sizes
from triton_runtime.repository.rules.tensors import dims_fit
from triton_runtime.repository.schema import FLAG_TYPES, enum_name, type_name

AT = ("sequence_batching",)
ID_TYPES = ("TYPE_UINT64", "TYPE_INT64", "TYPE_UINT32", "TYPE_INT32", "TYPE_STRING")


def _check_control(model: Model, at: FieldPath, control: Any) -> None:
    kind = enum_name(control, "kind")
    given = [field for field in FLAG_TYPES if getattr(control, field)]
    if kind == "CONTROL_SEQUENCE_CORRID":
        if given or type_name(control) not in ID_TYPES:
            cause = f"{kind} has {given[0] if given else type_name(control)}."
            model.error(at, cause, f"Give it only a data_type, one of {', '.join(ID_TYPES)}.")
    elif len(given) != 1:
        cause = f"{kind} has {' and '.join(given) or 'no values'}."
        model.error(at, cause, f"Give it exactly one of {', '.join(FLAG_TYPES)}.")
    elif len(getattr(control, given[0])) != 2:
        model.error(at, f"{given[0]} needs two values.", "Give one for false, then one for true.")


def _check_controls(model: Model) -> None:
    names, kinds = set(), set()
    for index, tensor in enumerate(model.config.sequence_batching.control_input):
        at = (*AT, "control_input", index)
        if not tensor.name or tensor.name in names:
            cause = f"the control name {tensor.name!r} is empty or used twice."
            model.error(at, cause, "Rename it.")
        names.add(tensor.name)
        for position, control in enumerate(tensor.control):
            if control.kind in kinds:
                model.error(at, f"{enum_name(control, 'kind')} is given twice.", "Keep only one.")
            kinds.add(control.kind)
            _check_control(model, (*at, "control", position), control)


def _check_state(model: Model, at: FieldPath, state: Any) -> None:
    at, title = (*at, "initial_state"), f"the initial_state of {state.input_name!r}"
    initial, *others = state.initial_state
    if others:
        model.error(at, f"{title} is given more than once.", "Keep only one.")
    if not initial.name:
        model.error(at, f"{title} has no name.", "Give it one.")
    if initial.data_type != state.data_type:
        model.error(at, f"{title} is {type_name(initial)}.", f"Use {type_name(state)}.")
    if -1 in initial.dims or not dims_fit(initial.dims, state.dims):
        cause = f"{title} has the dims {shape_text(initial.dims)}."
        model.error(at, cause, f"Use {shape_text(state.dims)}, with a size for each -1.")
    elif initial.HasField("data_file"):
        check_data_file(model, at, model.path / "initial_state" / initial.data_file, initial)
    elif not initial.HasField("zero_data"):
        model.error(at, f"{title} has no data.", "Set zero_data or data_file.")


def check(model: Model) -> None:
    batching = model.config.sequence_batching
    _check_controls(model)
    check_preferred_sizes(model, (*AT, "oldest"), batching.oldest)
    if not 0 <= batching.direct.minimum_slot_utilization <= 1:
        model.error((*AT, "direct"), "minimum_slot_utilization is out of range.", "Use 0 to 1.")
    for index, state in enumerate(batching.state):
        if state.initial_state:
            _check_state(model, (*AT, "state", index), state)
