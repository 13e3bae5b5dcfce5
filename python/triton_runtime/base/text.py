"""Reading what people save, and laying out what they read."""

import codecs
import json
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from triton_runtime.base.errors import Error

Json = dict[str, Any]

MAX_TEXT_BYTES = 4 * 2**20
# Programs write some of these, such as a tokenizer's vocabulary.
MAX_JSON_BYTES = 64 * 2**20
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class BadFile(Error):
    """The parts are kept for callers that report the file in their own way."""

    def __init__(self, path: Path, cause: str, fix: str, line: int | None = None) -> None:
        super().__init__(f"{path}{f':{line}' if line else ''}: {cause} {fix}")
        self.path, self.cause, self.fix, self.line = path, cause, fix, line


def read_small(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Refuses a file that would block or fill memory."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise BadFile(path, "it is not a regular file.", "Replace it with a text file.")
    if status.st_size > limit:
        raise BadFile(path, f"it is over the {limit >> 20} MiB limit.", "Is it the right file?")
    return path.read_bytes()


def decode_text(raw: bytes) -> str:
    """UTF-8, whose stray bytes survive `encode_text`, or UTF-16 that is marked as such."""
    if raw.startswith(UTF16_MARKS):
        return raw.decode("utf-16", "replace")
    return raw.decode("utf-8-sig", "surrogateescape")


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def read_text(path: Path) -> str:
    """With any line ending."""
    return decode_text(read_small(path)).replace("\r\n", "\n").replace("\r", "\n")


def read_object(path: Path) -> Json:
    try:
        found = json.loads(read_small(path, MAX_JSON_BYTES))
    except (ValueError, RecursionError) as error:
        cause, line = getattr(error, "msg", error), getattr(error, "lineno", None)
        raise BadFile(path, f"it is not JSON: {cause}.", "Save it as UTF-8 JSON.", line) from None
    if not isinstance(found, dict):
        raise BadFile(path, "it is not a JSON object.", 'Write it as {"name": value}.')
    return found


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
