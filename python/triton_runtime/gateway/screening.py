"""Refusing the KServe requests that would crash Triton, or make it take the host's memory."""

import asyncio
import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from starlette.types import Scope

from triton_runtime.gateway.body import Body
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.json_outline import USE_BINARY, outline, require_shallow
from triton_runtime.repository.backends import transformers
from triton_runtime.repository.schema import type_name
from triton_runtime.settings import Gateway

Result = TypeVar("Result")

ACTIONS = ("infer", "generate", "generate_stream")
"""The routes of a model that take a body."""
JSON_LENGTH = b"inference-header-content-length"
MAX_RANK = 32
# Far below the point at which Triton's count of a tensor's bytes overflows.
MAX_ELEMENTS = 2**40
# Checking more than this would keep the event loop for over some milliseconds.
INLINE_BYTES = 2**22


class Screened(NamedTuple):
    """What a request asks of its model."""

    rows: int = 1
    classified: Collection[str] = ()
    """The outputs for which it wants Triton's classification extension."""


def _element_count(shape: object) -> int:
    if not (isinstance(shape, list) and len(shape) <= MAX_RANK):
        raise ApiError(400, f"Each input needs a shape, as a list of up to {MAX_RANK} sizes.")
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ApiError(400, "Each size in a shape must be a whole number from 0.")
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise ApiError(400, "An input's shape is larger than any tensor. Correct it.")
    return int(math.prod(shape))


def _rows(shapes: list[list[int]]) -> int:
    return max(shapes[0][0], 1) if shapes and shapes[0] else 1


def _objects(request: Any, name: str) -> list[Any]:
    found = request.get(name, []) if isinstance(request, dict) else None
    if not (isinstance(found, list) and all(isinstance(one, dict) for one in found)):
        raise ApiError(400, f"The body must be a JSON object whose {name} is a list of objects.")
    return found


def _screen_json(text: bytes) -> Screened:
    request = outline(text)
    inputs = _objects(request, "inputs")
    # Triton allocates by the shape, before it reads the data.
    promised = 0
    for tensor in inputs:
        count = _element_count(tensor.get("shape"))
        if "data" in tensor:
            promised += count
    if promised > len(text):
        raise ApiError(400, "An input's shape has more elements than its data. Correct it.")
    classified = []
    for output in _objects(request, "outputs"):
        if isinstance(own := output.get("parameters"), dict) and own.get("classification"):
            classified.append(str(output.get("name")))
    return Screened(_rows([tensor["shape"] for tensor in inputs]), classified)


def _json_length(scope: Scope) -> int | None:
    """Return the length of the JSON that comes before binary tensors, if there are any."""
    given = [value.strip() for name, value in scope["headers"] if name == JSON_LENGTH]
    if not given:
        return None
    if len(given) > 1 or not given[0].isdigit() or len(given[0]) > 10:
        raise ApiError(400, "Inference-Header-Content-Length must be one number of bytes.")
    return int(given[0])


def _too_much_json(settings: Gateway) -> ApiError:
    limit = f"{settings.max_json_bytes} bytes, the TRITON_MAX_JSON_BYTES"
    return ApiError(413, f"The JSON is over the limit of {limit}. {USE_BINARY}")


async def _checked(check: Callable[[bytes], Result], text: bytes) -> Result:
    if len(text) > INLINE_BYTES:
        return await asyncio.to_thread(check, text)
    return check(text)


async def screen_http(action: str | None, scope: Scope, body: Body, settings: Gateway) -> Screened:
    """Read and check all of a body's JSON. Large binary tensors are left to arrive."""
    length = _json_length(scope) if action == "infer" else None
    if length is None:
        if not await body.gather(settings.max_json_bytes):
            raise _too_much_json(settings)
        text = body.start
    else:
        if length > settings.max_json_bytes:
            raise _too_much_json(settings)
        await body.gather(settings.max_body_bytes)
        if length == 0:  # All of the body is the model's one input.
            return Screened()
        text = await body.first(length)
    if action == "infer":
        return await _checked(_screen_json, text)
    await _checked(require_shallow, text)
    return Screened()


def screen_grpc(request: Any) -> Screened:
    """Check a ModelInferRequest."""
    shapes = [tensor.shape[: MAX_RANK + 1] for tensor in request.inputs]
    for shape in shapes:
        _element_count(shape)
    classified = [one.name for one in request.outputs if "classification" in one.parameters]
    return Screened(_rows(shapes), classified)


def require_classifiable(config: Any, names: Collection[str]) -> None:
    """Refuse to classify text, or an output that might be empty. Either crashes Triton."""
    for output in config.output:
        if output.name not in names:
            continue
        if type_name(output) == "TYPE_STRING":
            raise ApiError(400, f"{output.name} is text, which cannot be classified.")
        if min(output.dims, default=1) < 1 and config.backend != transformers.NAME:
            fix = "Give it fixed dims in the model's config, or rank it in the client."
            raise ApiError(400, f"{output.name} varies in size, so it cannot be classified. {fix}")
