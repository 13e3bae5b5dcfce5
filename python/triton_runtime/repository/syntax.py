"""Protobuf's text format as Triton's C++ parser reads it, into a tree with line numbers.

Python's own parser gives no positions, stops at the first fault, and accepts text that Triton
refuses, such as no-break spaces and bad escapes.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

MAX_DEPTH = 32

# Each repeat of a group takes the matcher's memory, so these repeat only at an escape or a sign.
STRING = r"""(?:"[^"\\\n\0]*(?:\\[^\n][^"\\\n\0]*)*"|'[^'\\\n\0]*(?:\\[^\n][^'\\\n\0]*)*')"""
TOKEN = re.compile(
    rf"""
      (?P<space>[ \t\r\n\v\f]+|\#[^\n\0]*)
    | (?P<string>{STRING})
    | (?P<word>[A-Za-z_]\w*)
    | (?P<number>\.?\d[\w.]*(?:(?<=[eE])[+-][\w.]*)*)
    | (?P<placeholder>\$\{{[^}}\n]*\}}|\$\w+|@\w+@|\{{\{{[^}}\n]*\}}\}})
    | (?P<symbol>//|/\*|.)
    """,
    re.VERBOSE | re.ASCII | re.DOTALL,
)
ESCAPE = re.compile(
    rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|(u[0-9a-fA-F]{4}|U00[01][0-9a-fA-F]{5})|(.))"
)
SIMPLE_ESCAPES = dict(zip(b"abfnrtv\\?'\"", b"\a\b\f\n\r\t\v\\?'\"", strict=True))
CLOSERS = {"{": "}", "<": ">"}


class Malformed(Exception):
    """Text that cannot be read past this point."""

    def __init__(self, line: int, cause: str, fix: str) -> None:
        self.line, self.cause, self.fix = line, cause, fix


@dataclass(frozen=True)
class Lexeme:
    kind: str
    text: str
    line: int


@dataclass(frozen=True)
class Block:
    entries: list["Assignment"]
    line: int


@dataclass(frozen=True)
class Assignment:
    name: str
    line: int
    has_colon: bool
    is_list: bool
    values: list[Lexeme | Block]


def _tokens(text: str) -> Iterator[Lexeme]:
    line = 1
    for found in TOKEN.finditer(text):
        if found.lastgroup == "space":
            line += found[0].count("\n")
        else:
            yield Lexeme(found.lastgroup or "", found[0], line)
    yield Lexeme("end", "", line)


def _unescape(token: Lexeme) -> bytes:
    def replace(found: re.Match[bytes]) -> bytes:
        octal, hexadecimal, unicode, other = found.groups()
        if unicode:
            return chr(min(int(unicode[1:], 16), 0x10FFFF)).encode(errors="surrogatepass")
        if other is None:
            return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) & 0xFF])
        if other[0] not in SIMPLE_ESCAPES:
            cause = f"\\{other.decode('latin-1')} in {token.text[:60]} is not an escape."
            raise Malformed(token.line, cause, "Write a backslash as \\\\.")
        return bytes([SIMPLE_ESCAPES[other[0]]])

    return ESCAPE.sub(replace, token.text[1:-1].encode(errors="surrogateescape"))


class _Parser:
    def __init__(self, text: str) -> None:
        self._rest = _tokens(text)
        self._next = next(self._rest)

    def _take(self) -> Lexeme:
        token, self._next = self._next, next(self._rest, self._next)
        return token

    def _accept(self, *symbols: str) -> bool:
        found = self._next.kind == "symbol" and self._next.text in symbols
        if found:
            self._take()
        return found

    def _unexpected(self, expected: str, fix: str) -> Malformed:
        token = self._next
        cause = f"expected {expected}, but found {token.text[:60]!r}."
        if token.kind == "end":
            cause = f"expected {expected}, but the file ends."
        elif token.kind == "placeholder":
            cause = f"the placeholder {token.text} was never filled in."
            fix = "Put its value there."
        elif token.text in ("'", '"'):
            cause, fix = "a string has no closing quote.", "Close it on the same line."
        elif token.text in ("//", "/*"):
            cause, fix = f"{token.text} does not start a comment here.", "Use #."
        elif token.text == "=":
            fix = "Write name: value."
        elif not token.text.isascii() or not token.text.isprintable():
            cause, fix = f"{token.text[:20]!a} may stand only in a string or comment.", "Remove it."
        return Malformed(token.line, cause, fix)

    def block(self, depth: int = 0, opener: Lexeme | None = None) -> Block:
        line, entries = opener.line if opener else 1, []
        if depth > MAX_DEPTH:
            raise Malformed(line, f"nesting is past the limit of {MAX_DEPTH}.", "Close the braces.")
        while self._next.kind == "word":
            entries.append(self._entry(depth))
            self._accept(",", ";")
        if opener and not self._accept(closer := CLOSERS[opener.text]):
            raise self._unexpected(f"a field or {closer}", f"Close what line {line} opens.")
        if not opener and self._next.kind != "end":
            raise self._unexpected("a field's name", "Remove it, or open what it closes.")
        return Block(entries, line)

    def _entry(self, depth: int) -> Assignment:
        name, has_colon = self._take(), self._accept(":")
        if not self._accept("["):
            return Assignment(name.text, name.line, has_colon, False, [self._value(depth)])
        values: list[Lexeme | Block] = []
        while not self._accept("]"):
            if values and not self._accept(","):
                raise self._unexpected("a comma or ]", "Put a comma between entries, and ] after.")
            if self._next.text == "]":
                raise Malformed(self._next.line, "a list ends with a comma.", "Remove the comma.")
            values.append(self._value(depth))
        return Assignment(name.text, name.line, has_colon, True, values)

    def _value(self, depth: int) -> Lexeme | Block:
        line = self._next.line
        if self._next.text in CLOSERS:
            return self.block(depth + 1, self._take())
        if self._next.kind == "string":
            pieces = []
            while self._next.kind == "string":
                pieces.append(_unescape(self._take()))
            return Lexeme("string", b"".join(pieces).decode(errors="surrogateescape"), line)
        sign = "-" if self._accept("-") else ""
        if self._next.kind not in ("word", "number"):
            raise self._unexpected("a value", "Write a number, a name, a quoted string or { ... }.")
        token = self._take()
        return Lexeme(token.kind, sign + token.text, line)


def parse(text: str) -> Block:
    return _Parser(text).block()
