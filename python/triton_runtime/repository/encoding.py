"""Faults in how a config was saved. Each has one meaning, so each can be undone."""

import codecs
import re
from dataclasses import dataclass

from triton_runtime.base.text import UTF16_MARKS, decode_text
from triton_runtime.repository.schema import schema
from triton_runtime.repository.syntax import MAX_DEPTH, STRING, Malformed

SAVE = "Save it as UTF-8."
# The lone surrogates are how Windows-1252's bytes for these characters decode.
DOUBLE, SINGLE = "\u201c\u201d\u201e\udc93\udc94", "\u2018\u2019\udc91\udc92"
SPACES = "\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff\udca0"
# No string starts at an escaped quote, or an unclosed one would be read again from each of them.
TYPOGRAPHY = re.compile(
    rf"""
      \#[^\n]* | (?<!\\){STRING}
    | ["{DOUBLE}](?P<double>[^"{DOUBLE}\n]*)["{DOUBLE}]
    | ['{SINGLE}](?P<single>[^'{SINGLE}\n]*)['{SINGLE}]
    | (?P<space>[{SPACES}]+)
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Cleaned:
    text: str
    faults: list[tuple[int | None, str, str]]
    """Each with its line, cause and fix."""
    keeps_lines: bool = True


def _decode(raw: bytes) -> Cleaned:
    text = decode_text(raw)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Malformed(line, "it has a NUL character, as plain text never does.", SAVE)
    if raw.startswith(UTF16_MARKS):
        return Cleaned(text, [(1, "it is saved as UTF-16.", SAVE)])
    if raw.startswith(codecs.BOM_UTF8):
        return Cleaned(text, [(1, "it starts with a byte order mark (BOM).", "Save it without.")])
    return Cleaned(text, [])


def _straighten(decoded: Cleaned) -> Cleaned:
    first: dict[bool, int] = {}

    def replace(found: re.Match[str]) -> str:
        if found.lastgroup is None:
            return found[0]
        first.setdefault(found.lastgroup == "space", found.start())
        quote = {"double": '"', "single": "'"}.get(found.lastgroup)
        return f"{quote}{found[found.lastgroup]}{quote}" if quote else " "

    text, faults = TYPOGRAPHY.sub(replace, decoded.text), list(decoded.faults)
    for is_space, position in first.items():
        line = decoded.text.count("\n", 0, position) + 1
        if is_space:
            faults.append((line, "it has a no-break or other special space.", "Use plain spaces."))
        else:
            faults.append((line, "it has curly quotes.", "Use straight quotes."))
    return Cleaned(text, faults)


def _from_json(cleaned: Cleaned) -> Cleaned:
    from google.protobuf import json_format, text_format

    cause, fix = "it is JSON, and Triton reads only protobuf's text format.", "Write it in that."
    try:
        config = json_format.Parse(cleaned.text, schema().ModelConfig(), False, None, MAX_DEPTH)
    except (json_format.ParseError, RecursionError, UnicodeError) as error:
        detail = str(error).splitlines()[0][:200]
        raise Malformed(1, f"{cause} Nor is it a model config in JSON: {detail}", fix) from None
    text = text_format.MessageToString(config, as_utf8=True, use_short_repeated_primitives=True)
    return Cleaned(text, [*cleaned.faults, (1, cause, fix)], keeps_lines=False)


def clean(raw: bytes) -> Cleaned:
    """The text that the author meant, and the faults that keep Triton from reading it."""
    cleaned = _decode(raw)
    if not cleaned.text.isascii():
        cleaned = _straighten(cleaned)
    return _from_json(cleaned) if re.match(r'\s*\{\s*["}]', cleaned.text) else cleaned
