"""Asking a model of the transformers backend."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter
from starlette.responses import Response

from triton_runtime.base.text import Json
from triton_runtime.gateway import exchange
from triton_runtime.gateway.catalog import Catalog, Served
from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.upstream import MAX_HUB_CALL_BYTES, Call, Columns

# This bounds what one request puts in shared memory. The model itself slices it further.
ROWS_A_CALL = 256
MAX_ANSWER_BYTES = 2**28

_ANYTHING = TypeAdapter[Any](Any)


def json_response(body: object) -> Response:
    """The json module takes ten times as long over a vector."""
    return Response(_ANYTHING.dump_json(body), media_type="application/json")


async def ask(
    catalog: Catalog, model: Served, inputs: Columns, outputs: Sequence[str], options: Json
) -> list[list[Any]]:
    """For each output, what each row has of it. An option that is None is left out."""
    given = {name: value for name, value in options.items() if value is not None}
    count = len(next(iter(inputs.values())))
    size = min(model.config.max_batch_size, ROWS_A_CALL) or 1
    columns: list[list[Any]] = [[] for _ in outputs]
    answered = 0
    for start in range(0, count, size):
        part = {name: column[start : start + size] for name, column in inputs.items()}
        # A query goes with each document, so a small body could become a large call.
        if sum(len(item) for column in part.values() for item in column) > MAX_HUB_CALL_BYTES:
            raise ApiError(413, "The query is too long for this many documents. Shorten it.")
        rows = min(size, count - start)
        placed = given | {"first_row": start} if start else given
        found = await catalog.upstream.infer(Call(model.name, part, (rows, 1), outputs, placed))
        answered += sum(map(len, found.get("result", ())))
        if answered > MAX_ANSWER_BYTES:
            cause = f"The answer is over the limit of {MAX_ANSWER_BYTES >> 20} MiB."
            raise ApiError(413, f"{cause} Send fewer inputs at once.")
        for name, column in zip(outputs, columns, strict=True):
            column += rows_of(found[name], rows)
    return columns


async def ask_counting(
    catalog: Catalog, model: Served, inputs: Columns, output: str, options: Json
) -> tuple[list[Any], int]:
    """Return the rows of one output of a text model, and the number of tokens that were run.

    The request's metrics and its answer's headers get that number, and how many texts were cut.
    """
    marking = options | {"mark_truncated": True}
    rows, counts = await ask(catalog, model, inputs, (output, "tokens"), marking)
    exchange.current().truncated(sum(count < 0 for (count,) in counts))
    exchange.current().used(tokens := sum(abs(count) for (count,) in counts))
    return rows, tokens


def rows_of(flat: Sequence[Any], count: int) -> list[Sequence[Any]]:
    width = len(flat) // count
    return [flat[row * width : (row + 1) * width] for row in range(count)]


async def results(catalog: Catalog, model: Served, inputs: Columns, options: Json) -> list[Any]:
    (rows,) = await ask(catalog, model, inputs, ["result"], options)
    return [json.loads(text) for (text,) in rows]
