"""Reading the structure of a request's JSON, without the cost of its tensors' numbers."""

import json
import re
from collections.abc import Sequence
from typing import Any

from triton_runtime.base.text import Json
from triton_runtime.gateway.failures import ApiError

MAX_DEPTH = 64
MAX_STRINGS = 2**20
USE_BINARY = "Send binary tensors, as tritonclient does by default."

BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
STRING = re.compile(rb'"[^"]*"')
DATA = re.compile(rb'"data"\s*:\s*\[')


def _malformed(cause: object) -> ApiError:
    return ApiError(400, f"The body is not valid JSON: {cause}.")


def _too_many_values() -> ApiError:
    cause = f"The JSON has over {MAX_STRINGS} values besides its tensors' numbers."
    return ApiError(413, f"{cause} {USE_BINARY}")


def _with_plain_quotes(text: bytes) -> bytes:
    """Return the same JSON, in which every quote starts or ends a string."""
    if b"\\" not in text:
        return text
    return text.replace(b"\\\\", b"\\u005c").replace(b'\\"', b"\\u0022")


def _check_depth(plain: bytes) -> None:
    """Refuse JSON that is nested deeply, given with plain quotes."""
    marks = plain.translate(BRACES_AS_BRACKETS, NOT_STRUCTURE)
    if marks.count(b'"') > 2 * MAX_STRINGS:
        raise _too_many_values()
    brackets = STRING.sub(b"", marks.replace(b'""', b""))
    if b'"' in brackets or 2 * brackets.count(b"[") != len(brackets):
        raise _malformed("a quote or a bracket is not closed")
    # Each pass removes the innermost level.
    for _ in range(MAX_DEPTH):
        if not (brackets := brackets.replace(b"[]", b"")):
            return
    raise ApiError(400, f"The JSON is malformed, or nested over {MAX_DEPTH} deep. Flatten it.")


def require_shallow(text: bytes) -> None:
    """Refuse JSON that is nested deeply. Triton reads it by recursion, with no limit."""
    _check_depth(_with_plain_quotes(text))


def _without_numbers(text: bytes) -> bytes:
    """Return the JSON with each `data` array of numbers emptied. Triton checks those itself."""
    kept, position = [], 0
    while found := DATA.search(text, position):
        start = found.end()
        kept.append(text[position:start])
        quote = text.find(b'"', start)
        end = len(text) if quote < 0 else quote
        if (brace := text.find(b"}", start, end)) >= 0:
            end = brace
        position = max(text.rfind(b"]", start, end), start)
    return b"".join([*kept, text[position:]])


def _with_distinct_keys(pairs: Sequence[tuple[str, Any]]) -> Json:
    """Make an object. If a key came twice, Triton could read a value that we have not checked."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("an object has the same key twice")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_with_distinct_keys)


def outline(text: bytes) -> Any:
    """Parse an inference request. Each `data` that holds only numbers comes back empty."""
    plain = _with_plain_quotes(text)
    _check_depth(plain)
    rest = _without_numbers(plain)
    if rest.count(b",") > MAX_STRINGS:
        raise _too_many_values()
    try:
        return _DECODER.decode(rest.decode("utf-8-sig", "replace"))
    except ValueError as error:
        raise _malformed(getattr(error, "msg", error)) from None
