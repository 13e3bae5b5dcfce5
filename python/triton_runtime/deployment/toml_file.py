"""A TOML file whose faults are reported by line and key."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import ClassVar, TypeVar

import tomllib
from pydantic import BaseModel, ConfigDict, ValidationError

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.base.text import Json

KeyPath = tuple[str, ...]

MAX_CHARACTERS, MAX_DEPTH = 2**17, 32
# A statement of many lines is parsed again at each that may end it.
MAX_REPARSED = 2**20
HINTS = (
    (r"[\u2018\u2019\u201c\u201d]", "Replace its curly quotes with straight ones."),
    (r"[\xa0\u200b\ufeff]", "Replace its invisible character with a plain space."),
    (r'"[^"]*\\', "Use / in paths."),
    (r"=\s*(True|False|TRUE|FALSE|yes|no)\b", "Write true or false."),
    (r"^\s*[\w-]+\s*:", "Write KEY = VALUE."),
    (r"""=\s*\[?\s*[^\s"'\[\d#{]|=\s*[\d.]+:""", "Put text in double quotes."),
)


class Faults(Error):
    def __init__(self, lines: Iterable[str], keys: Iterable[KeyPath]) -> None:
        super().__init__("\n".join(lines))
        self._keys = list(keys)

    def touches(self, table: KeyPath) -> bool:
        return any(key[: len(table)] == table for key in self._keys)


class Table(BaseModel):
    """A field's description says what it allows."""

    model_config = ConfigDict(extra="forbid", strict=True)
    others: ClassVar[str] = ""
    """What is allowed in a table whose keys the user chooses."""


Schema = TypeVar("Schema", bound=Table)


def _keys(table: Json, above: KeyPath = ()) -> Iterator[KeyPath]:
    for name, value in table.items():
        yield (*above, name)
        if isinstance(value, dict):
            yield from _keys(value, (*above, name))


def _locate(text: str) -> tuple[dict[KeyPath, int], int, KeyPath]:
    """Each key's line, and the line and table of the first statement that does not parse.

    tomllib gives no positions, so this feeds it one statement at a time.
    """
    lines: dict[KeyPath, int] = {}
    section: KeyPath = ()
    statement, start, parsed = "", 1, 0
    for number, line in enumerate(text.split("\n"), 1):
        may_be_whole = not statement or re.search(r"""[\]}]|\"\"\"|'''""", line)
        statement += f"{line}\n"
        parsed += len(statement) if may_be_whole else 0
        if parsed > MAX_REPARSED:
            break
        try:
            keys = list(_keys(tomllib.loads(statement))) if may_be_whole else None
        except (tomllib.TOMLDecodeError, RecursionError):
            keys = None
        if keys is not None:
            is_header = statement.lstrip().startswith("[")
            for key in keys:
                lines.setdefault(key if is_header else (*section, *key), start)
            section = keys[-1] if is_header else section
            statement, start = "", number + 1
    return lines, start, section


def _syntax_error(path: Path, text: str, error: tomllib.TOMLDecodeError) -> Error:
    cause, _, place = str(error).rpartition(" (at ")
    is_repeat = bool(re.search("twice|overwrite", cause))
    lines, stated = text.split("\n"), re.match(r"line (\d+)", place)
    # An unclosed list is noticed only on a later line.
    number = int(stated[1]) if stated else len(lines)
    number = number if is_repeat else min(number, _locate(text)[1])
    table = _locate("\n".join(lines[:number]))[2]
    line = lines[number - 1].strip(" \t")
    hints = (hint for pattern, hint in HINTS if re.search(pattern, line[:500]))
    fix = "Keep only one." if is_repeat else next(hints, "Check its quotes, commas and brackets.")
    return Faults([f"{path}:{number}: {line[:60]!r} is not valid TOML: {cause}. {fix}"], [table])


def shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)[:60]


class TomlFile:
    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        self._faults: dict[str, KeyPath] = {}
        if len(text) > MAX_CHARACTERS:
            raise Error(f"{path} is over {MAX_CHARACTERS >> 10} KiB. Is it the right file?")
        try:
            self.root = tomllib.loads(text)
            if any(len(key) > MAX_DEPTH for key in _keys(self.root)):
                raise RecursionError
        except tomllib.TOMLDecodeError as error:
            raise _syntax_error(path, text, error) from None
        except (RecursionError, ValueError):
            raise Error(f"{path} has a value too deep or long. Is it the right file?") from None
        self._lines = _locate(text)[0]

    def line_about(self, key: KeyPath, message: str) -> str:
        parents = (key[:length] for length in range(len(key), 0, -1))
        line = next((self._lines[parent] for parent in parents if parent in self._lines), 1)
        return f"{self.path}:{line}: {repr('.'.join(key))[1:-1]}: {message}"

    def fault(self, key: KeyPath, message: str) -> None:
        self._faults[self.line_about(key, message)] = key

    def raise_faults(self) -> None:
        if self._faults:
            raise Faults(self._faults, self._faults.values())

    def table(self, key: KeyPath, value: object, schema: type[Schema]) -> Schema:
        """Records its faults. Those fields get their defaults, so the rest is still checked."""
        if not isinstance(value, dict):
            self.fault(key, f"it is {shown(value)}. Write it as a table, [{'.'.join(key)}].")
            return schema.model_construct()
        try:
            return schema.model_validate(value)
        except ValidationError as error:
            faulty = dict.fromkeys(str(fault["loc"][0]) for fault in error.errors())
        for name in faulty:
            if name in schema.model_fields or schema.others:
                allowed = schema.others or schema.model_fields[name].description
                found = shown(value[name]) if name in value else "missing"
                self.fault((*key, name), f"it is {found}. Use {allowed}.")
            else:
                known = schema.model_fields
                fix = did_you_mean(name, known) or f" Use {', '.join(known)}."
                self.fault((*key, name), f"this key is unknown here.{fix}")
        return schema.model_construct(None, **{k: v for k, v in value.items() if k not in faulty})
