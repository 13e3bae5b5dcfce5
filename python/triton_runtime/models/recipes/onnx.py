"""An ONNX graph, with its external data and a config that follows from it."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from triton_runtime.base.errors import Error
from triton_runtime.models.recipes.layout import Layout, Recipe, Tools, require_real_file
from triton_runtime.models.sources.listing import Absent, Listing, SourceFile
from triton_runtime.models.store.origin import is_confined
from triton_runtime.models.store.records import RecipeId
from triton_runtime.repository.findings import names_text, shape_text
from triton_runtime.repository.onnx import Damaged
from triton_runtime.repository.schema import schema

log = logging.getLogger(__name__)

USUAL_GRAPHS = ("model.onnx", "onnx/model.onnx")
MAX_BATCH_SIZE = 4096
# Only the author knows that a first dimension is a batch, so the backend checks our guess.
JOINING = (
    "dynamic_batching { preferred_batch_size: 32 }",
    'parameters { key: "check_joined_runs" value { string_value: "true" } }',
)


def _seems_to_batch(graph: Any, required: Collection[str]) -> bool:
    """Whether every tensor starts with one named dimension, and some input has a second."""
    inputs = [value for value in graph.input if value.name in required]
    shapes = [value.type.tensor_type.shape.dim for value in (*inputs, *graph.output)]
    names = {shape[0].dim_param if shape else "" for shape in shapes}
    is_reused = any(size.dim_param in names for shape in shapes for size in shape[1:])
    has_rows = any(len(shape) > 1 for shape in shapes[: len(inputs)])
    return len(names) == 1 and "" not in names and has_rows and not is_reused


def _describe(path: Path, title: str) -> tuple[bytes, list[str]]:
    """The config of a graph, and the names of its external data."""
    from google.protobuf.text_encoding import CEscape

    from triton_runtime.repository.onnx import file as onnx_file

    try:
        graph = onnx_file.load(path)
    except Damaged as error:
        raise Error(f"{title}: {error}. Upload or export it again.") from None
    signature = onnx_file.signature(graph)
    types = set(schema().DataType.keys())
    batches = _seems_to_batch(graph.graph, signature.required)
    lines = ['backend: "onnxruntime"', f"max_batch_size: {MAX_BATCH_SIZE if batches else 0}"]
    for side, tensors in (("input", signature.required), ("output", signature.outputs)):
        for name, tensor in tensors.items():
            if tensor.data_type in types:
                dims = shape_text(tensor.shape[batches:] or [1])
                reshape = " reshape { shape: [] }" * (batches and len(tensor.shape) == 1)
                fields = f"data_type: {tensor.data_type} dims: {dims}{reshape}"
                escaped = CEscape(name.encode(), as_utf8=False)
                lines.append(f'{side} {{ name: "{escaped}" {fields} }}')
                continue
            cause = f"{title}: the {side} {name!r} is {tensor.data_type}, which cannot be served."
            if side == "input" or not any(found.data_type in types for found in tensors.values()):
                raise Error(f"{cause} Export it as a plain tensor.")
            log.warning("%s It is left out.", cause)
    lines += ["instance_group { count: 1 }", *(JOINING if batches else ())]
    return "\n".join([*lines, ""]).encode(), list(onnx_file.external_sizes(graph))


def _with_graph(listing: Listing, path: str, tools: Tools) -> Layout:
    graph, origin = listing.files[path], listing.origin
    config, data = _describe(require_real_file(tools.download(graph), graph.name), graph.name)
    if not listing.is_one_file:
        origin = replace(origin, path=f"{origin.path}/{path}".lstrip("/"))
    files: dict[str, SourceFile | bytes] = {"config.pbtxt": config, "1/model.onnx": graph}
    for location in (name.removeprefix("./") for name in data):
        if not is_confined(location) or location == "model.onnx":
            advice = "Export it with the data beside it."
            raise Error(f"{graph.name} keeps data in {location!r}. {advice}")
        found = listing.files.get(str(PurePosixPath(path).parent / location))
        try:
            beside, name = origin.beside(location), PurePosixPath(location).name
            files[f"1/{location}"] = found or tools.list_files(beside).files[name]
        except (Absent, KeyError):
            raise Error(f"{graph.name} needs {location} beside it. Put it there.") from None
    return Layout(listing, files, backend="onnxruntime")


def _lay_out(_name: str, listing: Listing, tools: Tools) -> Layout | None:
    graphs = sorted(path for path in listing.files if path.lower().endswith(".onnx"))
    if chosen := [path for path in USUAL_GRAPHS if path in graphs] or graphs[: len(graphs) == 1]:
        return _with_graph(listing, chosen[0], tools)
    if not graphs:
        return None
    url = listing.origin.url
    advice = f"Name one, as in {url}/{graphs[0]}."
    raise Error(f"{url} has several ONNX files: {names_text(graphs)}. {advice}")


RECIPE = Recipe(RecipeId("onnx", 1), "ONNX file", _lay_out)
