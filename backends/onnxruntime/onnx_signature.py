"""A graph's inputs and outputs beside a Triton config: completing the config, and judging it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from triton_backend.config import (
    Config,
    ConfigError,
    controls,
    full_shape,
    supplied_by_triton,
    tensors_of,
    whole_number,
)

DEFAULT_MAX_BATCH_SIZE = "4"
TYPES = {
    **{name: f"TYPE_{name.upper()}" for name in ("bool", "string")},
    **{f"{s}int{b}": f"TYPE_{s.upper()}INT{b}" for s in ("", "u") for b in (8, 16, 32, 64)},
    "bfloat16": "TYPE_BF16",
    "float16": "TYPE_FP16",
    "float": "TYPE_FP32",
    "double": "TYPE_FP64",
}
SCHEDULERS = ("dynamic_batching", "sequence_batching", "ensemble_scheduling")


@dataclass(frozen=True)
class Tensor:
    data_type: str
    """In Triton's spelling if we can serve it, and else in ONNX's."""
    shape: list[int]
    """With -1 for a variable size. Empty for a scalar, and for an unknown rank."""
    is_optional: bool

    @classmethod
    def of(cls, node: Any, has_default: bool = False) -> "Tensor":
        plain = node.type.removeprefix("optional(")
        data_type = TYPES.get(plain.removeprefix("tensor(").rstrip(")"), node.type)
        shape = [size if isinstance(size, int) else -1 for size in node.shape]
        return cls(data_type, shape, has_default or plain != node.type)

    @property
    def can_be_served(self) -> bool:
        return self.data_type in TYPES.values()

    def dims(self, batches: bool) -> list[int]:
        """Triton has no way to declare a size of 0."""
        return [size or -1 for size in self.shape[batches:]] or [1]


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Tensor]
    defaults: dict[str, Tensor]
    """Initializers that a request may replace."""
    outputs: dict[str, Tensor]

    @classmethod
    def of(cls, session: Any) -> "Signature":
        return cls(
            {node.name: Tensor.of(node) for node in session.get_inputs()},
            {node.name: Tensor.of(node, True) for node in session.get_overridable_initializers()},
            {node.name: Tensor.of(node) for node in session.get_outputs()},
        )


def bfloat16_names(tensors: Mapping[str, Tensor]) -> set[str]:
    return {name for name, tensor in tensors.items() if tensor.data_type == "TYPE_BF16"}


def _unservable(side: str, name: str, tensor: Tensor) -> str:
    return (
        f"{side} {name!r} is {tensor.data_type}, which cannot be served. "
        "Export it as a plain tensor of another type."
    )


def completion(config: Config, graph: Signature, options: Mapping[str, str]) -> dict[str, Any]:
    """The fields that NVIDIA's backend would fill in."""
    tensors = [*graph.inputs.values(), *graph.outputs.values()]
    size, fields = config["max_batch_size"], dict[str, Any]()
    if size == 0 and all(tensor.shape[:1] == [-1] for tensor in tensors):
        name = "default-max-batch-size"
        size = whole_number(name, options.get(name, DEFAULT_MAX_BATCH_SIZE))
    if size > 1 and not any(scheduler in config for scheduler in SCHEDULERS):
        fields["dynamic_batching"] = {}
    hidden = supplied_by_triton(config)
    for side, found in (("input", graph.inputs), ("output", graph.outputs)):
        for name, tensor in found.items() if not config[side] else ():
            if not tensor.can_be_served:
                raise ConfigError(_unservable(side, name, tensor))
            entry = {"name": name, "data_type": tensor.data_type, "dims": tensor.dims(size > 0)}
            if side == "output":
                fields.setdefault(side, []).append(entry)
            elif name not in hidden:
                fields.setdefault(side, []).append(entry | {"optional": tensor.is_optional})
    return fields | {"max_batch_size": size}


def _has_spare_axis(declared: Config, config: Config, tensor: Tensor) -> bool:
    """Triton has no scalars, so a config gives one `dims: [1]`, with or without a reshape."""
    batch = [-1] * (config["max_batch_size"] > 0)
    return full_shape(declared, config) == [*batch, 1] and tensor.shape == batch


def scalars(config: Config, graph: Signature) -> set[str]:
    inputs = graph.inputs | graph.defaults
    found = {
        declared["name"]
        for side, known in (("input", inputs), ("output", graph.outputs))
        for declared in tensors_of(config, side)
        if _has_spare_axis(declared, config, known[declared["name"]])
    }
    # Controls come with one number for each request.
    rank, names = int(config["max_batch_size"] > 0), (one["name"] for one in controls(config))
    return found | {name for name in names if len(inputs[name].shape) == rank}


def _shape_problem(side: str, declared: Config, tensor: Tensor, config: Config) -> str | None:
    title, shape = f"{side} {declared['name']!r}", tensor.shape
    full, batches = full_shape(declared, config), config["max_batch_size"] > 0
    if not shape or _has_spare_axis(declared, config, tensor):
        return None
    if declared.get("allow_ragged_batch"):
        problem = f"{title} is ragged, but the graph has {shape}. Export it with the shape [-1]."
        return None if shape == [-1] else problem
    if batches and shape[0] != -1:
        return (
            f"{title} has {shape} in the graph, so its batch size is fixed. "
            f"Set max_batch_size: 0 and dims: {shape}, or export a variable batch."
        )
    # What goes in must fit the graph, and what comes out must fit the config.
    pairs = zip(full, shape, strict=False) if side == "input" else zip(shape, full, strict=False)
    if len(full) == len(shape) and all(room in (-1, 0, size) for size, room in pairs):
        return None
    note = ", counting the batch dimension that max_batch_size adds" * batches
    return f"{title} is {full}{note}, but the graph has {shape}. Use dims: {tensor.dims(batches)}."


def _kind_problem(side: str, name: str, data_type: str, known: Mapping[str, Tensor]) -> str | None:
    if name not in known:
        import difflib

        guess = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))
        return f"the graph has no {side} {name!r}. Use one of: {', '.join(known)}.{guess}"
    if not known[name].can_be_served:
        return _unservable(side, name, known[name])
    expected = known[name].data_type
    problem = f"{side} {name!r} is {data_type}, but the graph has {expected}. Use {expected}."
    return None if data_type == expected else problem


def _problems(config: Config, graph: Signature) -> Iterator[str | None]:
    inputs, supplied = graph.inputs | graph.defaults, supplied_by_triton(config)
    scattered = [name for batch in config["batch_output"] for name in batch["target_name"]]
    for side, known in (("input", inputs), ("output", graph.outputs)):
        for declared in tensors_of(config, side):
            name = declared["name"]
            if problem := _kind_problem(side, name, declared["data_type"], known):
                yield problem
            elif declared.get("optional") and not known[name].is_optional:
                yield f"input {name!r} is optional, but the graph needs it. Remove optional."
            elif side == "input" or name not in scattered:
                yield _shape_problem(side, declared, known[name], config)
    yield from (_kind_problem("input", name, kind, inputs) for name, kind in supplied.items())
    names = {*supplied, *(declared["name"] for declared in config["input"])}
    # A misnamed input has been reported, and explains one that seems to be missing.
    for name, tensor in graph.inputs.items() if names <= inputs.keys() else ():
        if name not in names and not tensor.is_optional:
            dims = tensor.dims(config["max_batch_size"] > 0)
            fix = f'Add input {{ name: "{name}" data_type: {tensor.data_type} dims: {dims} }}.'
            yield f"the graph's input {name!r} is not declared. {fix}"
    if not config["output"]:
        yield f"it declares no output, and auto-complete is off. Add: {', '.join(graph.outputs)}."


def require_fit(config: Config, graph: Signature) -> None:
    if problems := dict.fromkeys(filter(None, _problems(config, graph))):
        raise ConfigError(f"config.pbtxt does not fit the graph: {' Also, '.join(problems)}")
