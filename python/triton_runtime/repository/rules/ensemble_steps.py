"""An ensemble against its steps' models: versions, batch sizes, types, shapes and streams."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from triton_runtime.base.errors import did_you_mean
from triton_runtime.repository.findings import FieldPath, names_text, shape_text
from triton_runtime.repository.model import Model
from triton_runtime.repository.rules.ensemble_flow import (
    SWAP_ADVICE,
    running_order,
    step_place,
    step_title,
)
from triton_runtime.repository.rules.tensors import choose_from, dims_fit
from triton_runtime.repository.schema import declared, inner_dims, type_name


@dataclass(frozen=True)
class End:
    """One model's declaration of an ensemble's tensor."""

    owner: Model
    title: str
    data_type: str
    dims: tuple[int, ...]
    at: FieldPath
    """Where the ensemble's config makes the connection."""
    step: int | None = None

    @property
    def batches(self) -> bool:
        return bool(self.owner.config.max_batch_size > 0)

    @property
    def shape(self) -> tuple[int, ...]:
        return (-1, *self.dims) if self.batches else self.dims

    @property
    def form(self) -> str:
        return f"{self.data_type.removeprefix('TYPE_')} {shape_text(self.shape)}"


def _end(owner: Model, own_place: FieldPath, tensor: Any, dims: Any, *link: Any) -> End:
    line = owner.lines.get(own_place)
    place = f"{owner.name}/{owner.config_path.name}" + (f":{line}" if line else "")
    title = f"{own_place[0]} {tensor.name!r} of {place}"
    return End(owner, title, type_name(tensor), tuple(dims), *link)


def ends_of(model: Model, models: Mapping[str, Model]) -> dict[str, list[End]]:
    """Each tensor's ends, in the order in which Triton meets them."""
    ends = defaultdict(list)
    for at, tensor in declared(model.config):
        ends[tensor.name].append(_end(model, at, tensor, inner_dims(tensor), at))
    for index, step in enumerate(model.steps):
        owner = models.get(step.model_name)
        for at, tensor in declared(owner.config) if owner and owner.config else ():
            mapping = getattr(step, f"{at[0]}_map")
            if owner and tensor.name in mapping and tensor.data_type and tensor.dims:
                link = step_place(index, f"{at[0]}_map", tensor.name)
                ends[mapping[tensor.name]].append(_end(owner, at, tensor, tensor.dims, link, index))
    return dict(ends)


def _conflicts(ends: Sequence[End]) -> Iterator[tuple[End, End, bool]]:
    """Pairs that cannot both be right, and whether that is certain."""
    first, *others = ends
    for end in others:
        batching_known = all(e.batches or not e.owner.may_complete_itself for e in (first, end))
        if end.data_type != first.data_type:
            yield first, end, True
        elif not dims_fit(first.dims, end.dims) and not dims_fit(first.shape, end.shape):
            yield first, end, batching_known or len(first.dims) == len(end.dims)
    # Triton compares only with the first. When that is variable, it loads and every request fails.
    accepted = {end.dims: end for end in others if dims_fit(first.dims, end.dims)}
    for one, other in combinations(accepted.values(), 2):
        if not dims_fit(one.dims, other.dims):
            yield one, other, True


def _check_tensor(model: Model, name: str, ends: Sequence[End]) -> None:
    for first, second, certain in _conflicts(ends):
        cause = f"{name!r} is {first.form} as {first.title}, but {second.form} as {second.title}."
        fix = "Make both ends agree, or add a step that converts it."
        model.error(second.at, cause, fix, certain=certain, subjects=(name,))


def _check_batch(model: Model, index: int, owner: Model, ends: Mapping[str, list[End]]) -> None:
    allowed, limit = model.config.max_batch_size, owner.config.max_batch_size
    title, at = step_title(model, index), step_place(index)
    if 0 < limit < allowed:
        cause = f"the ensemble's max_batch_size is {allowed}, but that of {title} is {limit}."
        certain = not owner.may_complete_itself or ("max_batch_size",) in owner.lines
        fix = "Lower the ensemble's, or raise the step's."
        model.error(at, cause, fix, certain=certain, subjects=(index,))
    for name in sorted(set(model.config.ensemble_scheduling.step[index].input_map.values())):
        ours = next((end for end in ends.get(name, ()) if end.step == index), None)
        if ours is None or (first := ends[name][0]) is ours:
            continue
        if not limit and allowed > 1 and first.batches and dims_fit(first.dims, ours.dims):
            if not owner.may_complete_itself:
                cause = f"{title} does not batch, so any batch above 1 fails."
                model.warn(at, cause, "Give it a max_batch_size, or a leading -1 in its dims.")
            return
        holds_batch = not first.batches and len(first.dims) > len(ours.dims)
        if limit and holds_batch and first.dims[0] > limit:
            cause = f"{name!r} is {first.form}, a larger batch than the {limit} that {title} takes."
            model.error(at, cause, "Raise the step's max_batch_size.", subjects=(name,))


def _check_maps(model: Model, index: int, step: Any, owner: Model) -> None:
    title, is_open = step_title(model, index), owner.may_complete_itself
    misnamed = False
    for side in ("input", "output"):
        known = [tensor.name for tensor in getattr(owner.config, side)]
        for key, name in sorted(getattr(step, f"{side}_map").items()):
            if key in known or (is_open and not known):
                continue
            misnamed |= side == "input"
            model.error(
                step_place(index, f"{side}_map", key),
                f"{title} has no {side} {key!r}.",
                SWAP_ADVICE if name in known else choose_from(key, known),
                certain=not is_open,
                subjects=(name,),
            )
    required = (tensor.name for tensor in owner.config.input if not tensor.optional)
    unmapped = [name for name in required if name not in step.input_map]
    if unmapped and not (misnamed and not is_open):
        cause = f"{title} needs {names_text(unmapped)}, and is given nothing for it."
        model.error(step_place(index), cause, "Add an input_map.", subjects=(index,))


def _check_version(model: Model, index: int, step: Any, owner: Model) -> None:
    if step.model_version == -1 or step.model_version in owner.served or not owner.served:
        return
    at, title = step_place(index, "model_version"), step_title(model, index)
    asked = "has no model_version, which means version 0"
    if at in model.lines or step.model_version:
        asked = f"asks for version {step.model_version}"
    cause = f"{title} {asked}, and its model serves only {', '.join(map(str, owner.served))}."
    fix = "Use model_version: -1 for the latest, or change that model's version_policy."
    model.error(at, cause, fix, subjects=(index,))


def _check_streams(model: Model, models: Mapping[str, Model]) -> None:
    """A decoupled step starts a stream of responses, and two streams cannot be joined."""
    steps, config = model.steps, model.config
    streams: dict[str, int | None] = {tensor.name: None for tensor in config.input}

    def join(at: FieldPath, title: str, names: Sequence[str]) -> int | None:
        origins = {streams[name]: name for name in names if name in streams}
        if len(origins) > 1:
            sources = " and ".join(
                f"{name!r} from " + ("no decoupled step" if i is None else step_title(model, i))
                for i, name in origins.items()
            )
            cause = f"{title} joins different decoupled streams: {sources}."
            fix = "Pass every tensor through the same decoupled step."
            model.error(at, cause, fix, subjects=tuple(origins.values()))
        return next(iter(origins), None)

    for index in running_order(steps, list(streams)):
        step, owner = steps[index], models.get(steps[index].model_name)
        stream = join(step_place(index), step_title(model, index), sorted(step.input_map.values()))
        if owner and owner.config and owner.config.model_transaction_policy.decoupled:
            stream = index
        for name in step.output_map.values():
            streams.setdefault(name, stream)
    join(("output",), "the ensemble's output", [tensor.name for tensor in config.output])
    config.model_transaction_policy.decoupled = any(s is not None for s in streams.values())


def _report_absent(model: Model, index: int, name: str) -> None:
    siblings = (path.name for path in model.path.parent.iterdir())
    model.error(
        step_place(index, "model_name"),
        f"the model of {step_title(model, index)} is not in the repository.",
        f"Add {name!r}.{did_you_mean(name, siblings)}",
        certain=not model.target.has_other_models,
        subjects=(index,),
    )


def check(model: Model, models: Mapping[str, Model]) -> None:
    """Call it after the steps' own checks, nested ensembles included."""
    ends = ends_of(model, models)
    for index, step in enumerate(model.steps):
        owner = models.get(step.model_name)
        if owner is None and step.model_name:
            _report_absent(model, index, step.model_name)
        elif owner and owner.config:
            _check_version(model, index, step, owner)
            _check_maps(model, index, step, owner)
            _check_batch(model, index, owner, ends)
    for name, found in ends.items():
        _check_tensor(model, name, found)
    _check_streams(model, models)
