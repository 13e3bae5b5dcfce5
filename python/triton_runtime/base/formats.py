"""The JSON files that we keep. Each states its format."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically

FORMAT = 1


def read(path: Path) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
        version = fields.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Error(f"{path} is damaged. Restore it, or remove it and add again.") from None
    if version != FORMAT:
        raise Error(f"{path} has format {version!r}, from a later release. Upgrade triton-runtime.")
    return fields


def encode(fields: Mapping[str, Any]) -> bytes:
    return (json.dumps({"format": FORMAT, **fields}, indent=2) + "\n").encode()


def write(path: Path, fields: Mapping[str, Any], mode: int = 0o644) -> None:
    write_atomically(path, encode(fields), mode)
