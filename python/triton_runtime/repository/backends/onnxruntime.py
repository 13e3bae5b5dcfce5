"""ONNX Runtime: a graph against its config, by the rules of NVIDIA's backend."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.repository.backend import (
    BOOLEAN,
    THREADS,
    Allowed,
    Artifact,
    Backend,
    Uninspectable,
    check_not_placeholder,
)
from triton_runtime.repository.engines import ONNX_RUNTIME
from triton_runtime.repository.findings import FieldPath, names_text, shape_text
from triton_runtime.repository.model import Model
from triton_runtime.repository.onnx import WHOLE_SHAPE, Damaged, Signature, Tensor, runtime
from triton_runtime.repository.onnx.summary import is_ort_format, summarize
from triton_runtime.repository.schema import control_type, declared, inner_dims, schema, type_name

PROTOBUF_LIMIT = 2**31
DEFAULT_MAX_BATCH_SIZE = 4


def _check_external_data(model: Model, file: Path, sizes: dict[str, int]) -> None:
    for location, needed in sizes.items():
        path = file.parent / location
        if not location or "\0" in location or location.startswith(("/", "../")):
            cause = f"its external data {location!r} is outside its directory."
            model.error(file, cause, "Export it with the data beside it.")
        elif not path.is_file():
            model.error(path, f"this external data of {file.name} is missing.", "Copy it too.")
        elif needed and not check_not_placeholder(model, path):
            continue
        elif (size := path.stat().st_size) < needed:
            model.error(path, f"it has {size} bytes of the {needed} in use.", "Copy it again.")
        elif not any(path.resolve().is_relative_to(home) for home in _homes(file)):
            cause = f"it links out of {file.name}'s directory, which newer ONNX Runtimes refuse."
            model.warn(path, cause, "Keep both real files in one directory.")


def _homes(file: Path) -> tuple[Path, Path]:
    return file.parent.resolve(), file.resolve().parent


def _read(model: Model, file: Path) -> Signature | None:
    if is_ort_format(file):
        model.doubt = "only ONNX Runtime can read its own format"
        return None
    if file.stat().st_size >= PROTOBUF_LIMIT:
        cause = "it is over 2 GB, which is more than protobuf can load."
        model.error(file, cause, "Export it with its weights as external data.")
    try:
        summary = summarize(file, model.target.memory)
    except Damaged as error:
        model.error(file, f"{error}.", "Copy or export it again.")
        return None
    _check_external_data(model, file, summary.external_sizes)
    runtime.check_graph(model, file, summary.demands)
    return summary.signature


def _supplied_by_triton(config: Any) -> Iterator[tuple[FieldPath, str, str]]:
    """The place, name and type of each graph input that comes from no client."""
    batching = config.sequence_batching
    for index, tensor in enumerate(batching.control_input):
        for control in tensor.control:
            yield ("sequence_batching", "control_input", index), tensor.name, control_type(control)
    for index, state in enumerate(batching.state):
        yield ("sequence_batching", "state", index), state.input_name, type_name(state)
    for index, batch in enumerate(config.batch_input):
        yield from ((("batch_input", index), name, type_name(batch)) for name in batch.target_name)


def _complete(model: Model, graph: Signature) -> None:
    """Fill in the side that the config leaves empty, and with it the batch size."""
    config = model.config
    if config.input and config.output:
        return
    tensors = [*graph.required.values(), *graph.outputs.values()]
    can_batch = all(tensor.shape[:1] == (-1,) for tensor in tensors)
    if can_batch and config.max_batch_size == 0:
        config.max_batch_size = DEFAULT_MAX_BATCH_SIZE
    hidden = {name for _, name, _ in _supplied_by_triton(config)}
    for side, found in ((config.input, graph.required), (config.output, graph.outputs)):
        for name, tensor in found.items() if not side else ():
            if name in hidden:
                continue
            if tensor.data_type not in schema().DataType.keys():  # noqa: SIM118
                model.error((), f"Triton has no type for {name!r}.", "Export it as a plain tensor.")
                continue
            dims = tensor.shape[1:] if config.max_batch_size else tensor.shape
            added = side.add(name=name, data_type=tensor.data_type, dims=dims or [1])
            if config.max_batch_size and not dims:
                added.reshape.SetInParent()
            model.may_complete_itself |= bool(tensor.doubtful)


def _right_dims(shape: tuple[int, ...], batches: bool) -> str:
    dims = shape[1:] if batches else shape
    reshape = " reshape { shape: [] }" if batches and shape and not dims else ""
    return f"dims: {shape_text(dims or [1])}{reshape}"


def _check_shape(model: Model, at: FieldPath, tensor: Any, found: Tensor) -> None:
    batches, dims = model.config.max_batch_size > 0, inner_dims(tensor)
    title, shape = f"{at[0]} {tensor.name!r}", found.shape
    certain = WHOLE_SHAPE not in found.doubtful
    if at[0] == "input" and tensor.allow_ragged_batch:
        if shape != (-1,):
            cause = f"{title} is ragged, but the graph has {shape_text(shape)}."
            model.error(at, cause, "Export it with the shape [-1].")
        return
    if batches and shape[:1] not in ((), (-1,)):
        cause = f"{title} has {shape_text(shape)} in the graph, so its batch size is fixed."
        fix = f"Set max_batch_size: 0 and {_right_dims(shape, False)}, or export a variable batch."
        model.error(at, cause, fix, certain=certain)
        return
    full = [-1, *dims] if batches else dims
    if len(full) == len(shape):
        # An input may be narrower than the graph, and an output may not.
        wrong = {
            position
            for position, size in enumerate(shape)
            if size != full[position] and (size != -1 or at[0] == "output")
        }
        fits, certain = not wrong, certain and not wrong <= found.doubtful
    elif shape == (-1,) and full == [-1, 1] and batches:
        fits = model.target.backends is None or model.runs_in_stub  # Ours adds or drops the axis.
    else:
        fits = not shape and set(dims) <= {1}
    if not fits:
        batch_note = ", counting the batch dimension that max_batch_size adds" if batches else ""
        cause = f"{title} is {shape_text(full)}{batch_note}, but the graph has {shape_text(shape)}."
        model.error((*at, "dims"), cause, f"Use {_right_dims(shape, batches)}.", certain=certain)


def _find(
    model: Model, at: FieldPath, name: str, data_type: str, known: dict[str, Tensor]
) -> Tensor | None:
    side = "output" if at[0] == "output" else "input"
    if name not in known:
        fix = f"Use one of: {names_text(known)}.{did_you_mean(name, known)}"
        model.error(at, f"the graph has no {side} {name!r}.", fix)
    elif data_type != (expected := known[name].data_type):
        cause = f"{side} {name!r} is {data_type}, but the graph has {expected}."
        model.error((*at, "data_type"), cause, f"Use {expected}.")
    return known.get(name)


def _compare(model: Model, graph: Signature) -> None:
    config, inputs = model.config, graph.required | graph.overridable
    scattered = {name for batch in config.batch_output for name in batch.target_name}
    for at, tensor in declared(config):
        known = inputs if at[0] == "input" else graph.outputs
        found = _find(model, at, tensor.name, type_name(tensor), known)
        if found and tensor.dims and not (at[0] == "output" and tensor.name in scattered):
            _check_shape(model, at, tensor, found)
        if found and at[0] == "input":
            _check_optional(model, at, tensor, graph)
    supplied = {tensor.name for tensor in config.input}
    for at, name, data_type in _supplied_by_triton(config):
        _find(model, at, name, data_type, inputs)
        supplied.add(name)
    # A misnamed input has been reported, and explains one that seems to be missing.
    for name, tensor in graph.required.items() if supplied <= inputs.keys() else ():
        if name not in supplied:
            dims = _right_dims(tensor.shape, config.max_batch_size > 0)
            fix = f'Add input {{ name: "{name}" data_type: {tensor.data_type} {dims} }}.'
            model.error(("input",), f"the graph's input {name!r} is not declared.", fix)


def _check_optional(model: Model, at: FieldPath, tensor: Any, graph: Signature) -> None:
    title = f"input {tensor.name!r}"
    if not tensor.optional and tensor.name in graph.overridable:
        model.error(at, f"{title} has a default value in the graph.", "Add optional: true.")
    elif tensor.optional and tensor.name in graph.required:
        model.error(at, f"{title} is optional, but the graph needs it.", "Remove optional.")
    elif tensor.optional and model.config.max_batch_size > 0:
        model.error(at, f"{title} is optional in a batching model.", "Set max_batch_size: 0.")


class OnnxRuntime(Backend):
    @property
    def label(self) -> str:
        return self.nickname

    def main_file(self, model: Model, artifact: Path) -> Path:
        return artifact / "model.onnx" if artifact.is_dir() else artifact

    def gains_from_auto_complete(self, model: Model) -> bool:
        """It then lets requests of different shapes into one batch."""
        is_checked = (model.parameter("check_joined_runs") or "").lower() in ("1", "true", "on")
        has_lengths = any(-1 in tensor.dims for tensor in model.config.input)
        return is_checked and has_lengths and model.config.HasField("dynamic_batching")

    def companions(self, artifact: Path) -> list[Path]:
        from triton_runtime.repository.onnx.file import external_files

        names = external_files(artifact) if artifact.is_file() else ()
        return [artifact.parent / name for name in names]

    def check(self, model: Model) -> None:
        graphs = list(filter(None, (_read(model, file) for file in model.artifacts)))
        is_declared = model.artifacts and model.config.input and model.config.output
        model.may_complete_itself = not (graphs or is_declared)
        # Each version completes the config from its own graph. Clients meet the newest.
        as_written = copy.deepcopy(model.config)
        for graph in graphs:
            model.config = copy.deepcopy(as_written)
            _complete(model, graph)
            _compare(model, graph)
        if model.config.model_operations.op_library_filename:
            model.doubt = "its operator library must be loaded"
        self.check_libraries(model)
        runtime.check_devices(model)

    def inspect(self, file: Path) -> None:
        from triton_runtime.repository.onnx.checker import complaint

        if is_ort_format(file):
            raise Uninspectable(f"{file} is in ONNX Runtime's format, which onnx cannot read.")
        if cause := complaint(file):
            raise Error(f"{file}: {cause}. Export it again, or set TRITON_DEEP_VALIDATE=0.")


BACKEND = OnnxRuntime(
    "onnxruntime",
    [Artifact("model.onnx", "onnxruntime_onnx")],
    nickname="onnx",
    needs_regular_file=True,
    uses_stub="ours",
    package="triton-onnxruntime-backend",
    engines=[ONNX_RUNTIME],
    cuda_package="triton-onnxruntime-backend-cuda",
    extra="server",
    parameters={
        **dict.fromkeys(("check_joined_runs", "enable_mem_arena", "enable_mem_pattern"), BOOLEAN),
        **dict.fromkeys(("inter_op_thread_count", "intra_op_thread_count"), THREADS),
        "execution_mode": Allowed("[01]", "Use 0 for sequential, or 1 for parallel."),
        runtime.SHRINKAGE: Allowed(r"((cpu|gpu):\d+;?)*", "Use cpu:0 or cpu:0;gpu:0."),
    },
)
