"""A request to start from, for `run`'s greeting and the dashboard's forms."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from triton_runtime.base.errors import Error
from triton_runtime.base.tasks import EMBEDDING, GENERATION, RERANKING, TASKS
from triton_runtime.base.text import Json
from triton_runtime.client.http import model_route
from triton_runtime.client.models import SAMPLE_TEXT, SAMPLE_TOKENS, made_up_request
from triton_runtime.client.tensors import flat
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.repository.example_file import ExampleRequest, read_example
from triton_runtime.repository.schema import type_name

DOCUMENTS = ["Paris is in France.", "Cats sleep a lot."]
BODIES: dict[str, tuple[str, Json]] = {
    EMBEDDING: ("/v1/embeddings", {"input": "hello"}),
    RERANKING: ("/v1/rerank", {"query": "Where is Paris?", "documents": DOCUMENTS}),
    GENERATION: ("/v1/completions", {"prompt": SAMPLE_TEXT, "max_tokens": SAMPLE_TOKENS}),
}
ALONE = {"sequence_id": 1, "sequence_start": True, "sequence_end": True}


class Sample(NamedTuple):
    task: str | None
    """None for a model that is asked by its tensors."""
    takes: str | None
    route: str
    body: Json | None
    """None if nothing can be made up."""


def _example(catalog: Catalog, name: str) -> ExampleRequest | None:
    """None if it is absent, broken or no request."""
    home = next(filter(Path.is_dir, (root / name for root in catalog.repositories)), None)
    with suppress(Error, OSError):
        if home and isinstance(example := read_example(home), ExampleRequest):
            return example
    return None


def _for_pipeline(example: ExampleRequest, takes: str) -> Json | None:
    """It may be a user's own, which need not suit the task."""
    with suppress(LookupError, TypeError, ValueError):
        given = flat(example.inputs[0].data)[0]
        options = json.loads(str(example.parameters.get("options", "{}")))
        body = {"inputs": json.loads(given) if takes == "json" else given}
        return body | ({"parameters": options} if options else {})
    return None


def _as_metadata(tensor: Any, is_batched: bool) -> Json:
    datatype = type_name(tensor).removeprefix("TYPE_").replace("STRING", "BYTES")
    return {"name": tensor.name, "datatype": datatype, "shape": [*[-1] * is_batched, *tensor.dims]}


def _for_tensors(model: Served, example: ExampleRequest | None) -> Json | None:
    config = model.config
    needed = (tensor for tensor in config.input if not tensor.optional)
    tensors = [_as_metadata(tensor, config.max_batch_size > 0) for tensor in needed]
    request = example.request if example else made_up_request(tensors)
    if request and config.HasField("sequence_batching"):
        return request | {"parameters": ALONE | request.get("parameters", {})}
    return request


def sample_for(catalog: Catalog, model: Served) -> Sample:
    """This may block."""
    task, example = catalog.task_of(model), _example(catalog, model.name)
    if task in BODIES:
        route, body = BODIES[task]
        return Sample(task, "text", route, {"model": model.name, **body})
    if (task := model.hub_task) in TASKS:
        takes = TASKS[task].takes
        filled = _for_pipeline(example, takes) if example else None
        return Sample(task, takes, f"/models/{model.name}", filled)
    return Sample(None, None, model_route(model.name, "infer"), _for_tensors(model, example))
