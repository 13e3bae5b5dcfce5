"""An ensemble by itself: whether its tensors flow from the inputs to the outputs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from triton_runtime.base.errors import did_you_mean
from triton_runtime.repository.findings import FieldPath, names_text
from triton_runtime.repository.model import Model

SWAP_ADVICE = "The key is the step's tensor and the value the ensemble's: swap them."


def step_place(index: int, *rest: str) -> FieldPath:
    return ("ensemble_scheduling", "step", index, *rest)


def step_title(model: Model, index: int) -> str:
    return f"step {index + 1} ({model.config.ensemble_scheduling.step[index].model_name})"


def readers_of(steps: Sequence[Any]) -> dict[str, list[int]]:
    readers = defaultdict(list)
    for index, step in enumerate(steps):
        for name in sorted(set(step.input_map.values())):
            readers[name].append(index)
    return dict(readers)


def running_order(steps: Sequence[Any], given: Iterable[str]) -> list[int]:
    """The steps that can run from the `given` tensors, each after those that it waits for."""
    readers = readers_of(steps)
    waiting = [set(step.input_map.values()) for step in steps]
    order, ready = [], list(given)
    for name in ready:
        for index in readers.pop(name, ()):
            waiting[index].remove(name)
            if not waiting[index]:
                order.append(index)
                ready += sorted(steps[index].output_map.values())
    return order


def _check_settings(model: Model) -> None:
    config = model.config
    if config.platform != "ensemble":
        if config.backend and config.HasField("ensemble_scheduling"):
            cause = "ensemble_scheduling is set, but this is not an ensemble."
            model.error(("ensemble_scheduling",), cause, 'Use platform: "ensemble" and no backend.')
        return
    if not model.steps:
        model.error(("platform",), "the ensemble has no steps.", "Add ensemble_scheduling steps.")
    for field, _ in config.ListFields():
        if field.name in ("instance_group", "optimization", "model_warmup"):
            cause = f"an ensemble cannot have {field.name}."
            model.error((field.name,), cause, "Move it to the steps' own configs.")


def _writers(model: Model) -> dict[str, int]:
    writers: dict[str, int] = {}
    for index, step in enumerate(model.steps):
        title = step_title(model, index)
        for field in ("model_name", "input_map", "output_map"):
            if not getattr(step, field):
                cause = f"{title} has no {field}."
                model.error(step_place(index), cause, "Add it.", subjects=(index,))
        for key, name in sorted(step.output_map.items()):
            if name in writers:
                cause = f"{name!r} is written by {step_title(model, writers[name])} and by {title}."
                at = step_place(index, "output_map", key)
                model.error(at, cause, "Give each its own tensor.", subjects=(name,))
            writers.setdefault(name, index)
    return writers


def _check_ends(model: Model, writers: dict[str, int]) -> set[str]:
    """Report tensors with a loose end, and return those that are read but never written."""
    config, steps = model.config, model.steps
    readers = readers_of(steps)
    inputs, outputs = ([tensor.name for tensor in side] for side in (config.input, config.output))
    sources, wanted = {*inputs, *writers}, {*outputs, *readers}
    unread, unwritten = sources - wanted, wanted - sources

    for index, name in enumerate(inputs):
        if name not in readers and name not in writers:
            fix = f"Map it to a step's input, or remove it.{did_you_mean(name, unwritten)}"
            cause = f"no step reads the input {name!r}."
            model.error(("input", index), cause, fix, subjects=(name,))
    for index, name in enumerate(outputs):
        if name in unwritten:
            fix = f"Map a step's output to it, or remove it.{did_you_mean(name, unread)}"
            cause = f"no step writes the output {name!r}."
            model.error(("output", index), cause, fix, subjects=(name,))
    for index, step in enumerate(steps):
        title = step_title(model, index)
        for key, name in sorted(step.input_map.items()):
            if name in unwritten and name not in outputs:
                swap = SWAP_ADVICE if key in sources else did_you_mean(name, sources).strip()
                fix = did_you_mean(name, unread).strip() or swap or "Map an input or output to it."
                cause = f"{title} reads {name!r}, which nothing writes."
                model.error(step_place(index, "input_map", key), cause, fix, subjects=(name,))
        for key, name in sorted(step.output_map.items()):
            if name in unread:
                cause = f"{title} writes {name!r}, which is neither read nor an output."
                at = step_place(index, "output_map", key)
                model.error(at, cause, "Remove the mapping, or use the tensor.", subjects=(name,))
    return unwritten


def _check_cycles(model: Model, writers: dict[str, int], unwritten: set[str]) -> None:
    steps = model.steps
    given = {*(tensor.name for tensor in model.config.input), *unwritten}
    given |= {name for step in steps if not step.input_map for name in step.output_map.values()}
    runnable = running_order(steps, given)
    ready = given | {name for index in runnable for name in steps[index].output_map.values()}
    visited: set[str] = set()
    for start in sorted(writers.keys() - ready):
        trail, name = [], start
        while name not in visited:
            visited.add(name)
            trail.append(name)
            name = min(set(steps[writers[name]].input_map.values()) - ready)
        if name in trail:
            cycle = trail[trail.index(name) :]
            involved = [writers[tensor] for tensor in cycle]
            title = step_title(model, involved[0])
            cause = f"{names_text(cycle)} form a cycle, so {title} never runs."
            fix = "An ensemble cannot loop. Loop inside a Python model instead."
            model.error(step_place(involved[0]), cause, fix, subjects=(*cycle, *involved))


def _check_overwritten_inputs(model: Model, writers: dict[str, int]) -> None:
    inputs = {tensor.name for tensor in model.config.input}
    for name in sorted(inputs & writers.keys()):
        index = writers[name]
        # If the step also depends on that input, Triton runs it again and again.
        loops = index not in running_order(model.steps, inputs - {name})
        cause = f"{step_title(model, index)} overwrites the input {name!r}"
        cause += ", in a cycle that never ends." if loops else "."
        fix = "Give its output a name of its own."
        model.error(step_place(index), cause, fix, certain=loops, subjects=(name,))


def _check_early_outputs(model: Model) -> None:
    readers = readers_of(model.steps)
    for index, tensor in enumerate(model.config.output if model.config.output[1:] else ()):
        if tensor.name in readers:
            cause = (
                f"the output {tensor.name!r} also feeds a step, so asking for a subset can fail."
            )
            model.warn(("output", index), cause, "Have clients ask for every output.")


def check(model: Model) -> None:
    _check_settings(model)
    if model.steps:
        writers = _writers(model)
        _check_cycles(model, writers, _check_ends(model, writers))
        _check_overwritten_inputs(model, writers)
        _check_early_outputs(model)
