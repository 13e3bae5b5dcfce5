"""The JSON files that we keep. Each kind has a version of its own, in the key `format`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically
from triton_runtime.base.text import Json


@dataclass(frozen=True)
class Format:
    version: int

    def read(self, path: Path) -> Json:
        try:
            fields: Json = json.loads(path.read_bytes())
            version = fields.pop("format")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Error(f"{path} is damaged. Restore it, or remove it and add again.") from None
        if version != self.version:
            cause = f"{path} has format {version!r}, from a later release."
            raise Error(f"{cause} Upgrade triton-runtime.")
        return fields

    def encode(self, fields: Mapping[str, Any]) -> bytes:
        return (json.dumps({"format": self.version, **fields}, indent=2) + "\n").encode()

    def write(self, path: Path, fields: Mapping[str, Any]) -> None:
        write_atomically(path, self.encode(fields), 0o644)
