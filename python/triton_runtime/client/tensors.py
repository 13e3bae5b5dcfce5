"""A tensor's data between the lists of JSON and the raw bytes of Triton's binary forms."""

import math
import struct
from collections.abc import Sequence
from typing import Any

# As the struct module has them. A BF16 is the upper half of an FP32.
CODES = {
    "BOOL": "?",
    "FP16": "e",
    "FP32": "f",
    "FP64": "d",
    "BF16": "f",
    "INT8": "b",
    "INT16": "h",
    "INT32": "i",
    "INT64": "q",
    "UINT8": "B",
    "UINT16": "H",
    "UINT32": "I",
    "UINT64": "Q",
}


def flat(value: Any) -> list[Any]:
    return [item for part in value for item in flat(part)] if isinstance(value, list) else [value]


def pack(datatype: str, values: Sequence[Any]) -> bytes:
    if datatype == "BYTES":
        texts = (str(value).encode() for value in values)
        return b"".join(struct.pack("<I", len(text)) + text for text in texts)
    if datatype not in CODES:
        raise ValueError(f"{datatype!r} is no datatype. Use BYTES, {', '.join(CODES)}")
    try:
        raw = struct.pack(f"<{len(values)}{CODES[datatype]}", *values)
    except (struct.error, OverflowError) as error:
        raise ValueError(f"its data is not {datatype}: {error}") from None
    return bytes(memoryview(raw).cast("H")[1::2]) if datatype == "BF16" else raw


def unpack(datatype: str, raw: bytes) -> list[Any]:
    if datatype == "BF16":
        raw = b"".join(b"\0\0" + raw[start : start + 2] for start in range(0, len(raw), 2))
    if datatype != "BYTES":
        return [value for (value,) in struct.iter_unpack(f"<{CODES[datatype]}", raw)]
    texts, end = [], 0
    while end < len(raw):
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        texts.append(raw[start:end].decode(errors="replace"))
    return texts


def cosine(first: Sequence[float], second: Sequence[float]) -> float:
    product = sum(a * b for a, b in zip(first, second, strict=True))
    return product / (math.hypot(*first) * math.hypot(*second) or 1)
