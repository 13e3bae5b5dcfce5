"""Filling a `ModelConfig` from the syntax tree, and going on past each fault."""

import re
from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from triton_runtime.base.errors import closest
from triton_runtime.repository.findings import FieldPath
from triton_runtime.repository.schema import ADDED_IN
from triton_runtime.repository.syntax import Assignment, Block, Lexeme
from triton_runtime.repository.target import Version

BOOLEANS = {
    **dict.fromkeys(("true", "True", "t", "1"), True),
    **dict.fromkeys(("false", "False", "f", "0"), False),
}
INTEGER = re.compile(r"(-?)(?:0[xX]([0-9a-fA-F]{1,32})|(0[0-7]{0,32})|([1-9]\d{0,32}))")
FLOAT = re.compile(r"-?(?:((?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?)f?|inf|infinity|nan)", re.I)
RANGES = {
    FieldDescriptor.CPPTYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_ENUM: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.CPPTYPE_UINT32: range(2**32),
    FieldDescriptor.CPPTYPE_UINT64: range(2**64),
}

# Names from the wire protocol, numpy and other tools, which no edit distance would find.
ALIASES = {
    "TYPE_BYTES": "TYPE_STRING",
    "BYTES": "TYPE_STRING",
    "TYPE_FLOAT": "TYPE_FP32",
    "TYPE_FLOAT16": "TYPE_FP16",
    "TYPE_FLOAT32": "TYPE_FP32",
    "TYPE_FLOAT64": "TYPE_FP64",
    "TYPE_DOUBLE": "TYPE_FP64",
    "shape": "dims",
    "dims": "shape",
    "dtype": "data_type",
}
MAX_FAULTS = 50


def _guess(word: str, known: list[str]) -> str | None:
    candidates = (ALIASES.get(word), ALIASES.get(word.upper()), f"TYPE_{word.upper()}")
    exact = next((name for name in (*candidates, f"KIND_{word.upper()}") if name in known), None)
    return exact or closest(word, known)


def _is_repeated(field: Any) -> bool:
    # Protobuf 7 dropped `label`, and 5 has no `is_repeated`.
    if hasattr(field, "is_repeated"):
        return bool(field.is_repeated)
    return bool(field.label == FieldDescriptor.LABEL_REPEATED)


def _integer(text: str) -> int | None:
    if not (found := INTEGER.fullmatch(text)):
        return None
    sign, hexadecimal, octal, decimal = found.groups()
    return int(sign + (hexadecimal or octal or decimal), 16 if hexadecimal else 8 if octal else 10)


class Binder:
    """Reports faults through `fault(line, cause, fix)`."""

    def __init__(self, version: Version, fault: Callable[[int, str, str], None]) -> None:
        self._version, self._report, self._faults = version, fault, 0
        self.lines: dict[FieldPath, int] = {}
        self.is_faithful = True
        """False once a value was lost, after which other rules would only echo the fault."""

    def _fault(self, line: int, cause: str, fix: str, recovered: bool = False) -> None:
        self._report(line, cause, fix)
        self._faults += 1
        self.is_faithful &= recovered and self._faults < MAX_FAULTS

    def fill(self, message: Any, block: Block, path: FieldPath = ()) -> None:
        for entry in block.entries:
            if self._faults >= MAX_FAULTS:
                return
            field = self._field(message, entry)
            if field and self._may_set(message, field, entry):
                self.lines.setdefault((*path, field.name), entry.line)
                for value in entry.values:
                    self._add(message, field, entry, value, (*path, field.name))

    def _field(self, message: Any, entry: Assignment) -> Any:
        fields, name = message.DESCRIPTOR.fields_by_name, entry.name
        if name not in fields:
            guess = _guess(name, list(fields))
            fix = f"Did you mean {guess}?" if guess else f"Use one of {', '.join(fields)}."
            cause = f"{message.DESCRIPTOR.name} has no field {name}."
            self._fault(entry.line, cause, fix, recovered=True)
            return fields[guess] if guess else None
        if (added := ADDED_IN.get(fields[name].full_name, self._version)) > self._version:
            cause = "{} needs Triton {}.{}, and this is {}.{}.".format(name, *added, *self._version)
            self._fault(entry.line, cause, "Remove it, or use a newer server.", recovered=True)
        return fields[name]

    def _may_set(self, message: Any, field: Any, entry: Assignment) -> bool:
        if _is_repeated(field):
            return True
        if entry.is_list:
            self._fault(entry.line, f"{field.name} takes one value.", "Remove the [ and ].")
            return False
        # As in Triton, a field that holds its default value counts as not given.
        for other, _ in message.ListFields():
            if other == field:
                cause = f"{field.name} is given twice."
            elif field.containing_oneof and other.containing_oneof == field.containing_oneof:
                cause = f"{other.name} and {field.name} cannot both be set."
            else:
                continue
            self._fault(entry.line, cause, "Keep only one.")
            return False
        return True

    def _add(
        self, message: Any, field: Any, entry: Assignment, value: Any, path: FieldPath
    ) -> None:
        name, holder = field.name, getattr(message, field.name)
        if self._faults >= MAX_FAULTS:
            return
        if isinstance(value, Block) != bool(field.message_type):
            form = f"{name} {{ ... }}" if field.message_type else f"{name}: VALUE"
            self._fault(value.line, f"{name} has the wrong kind of value.", f"Write {form}.")
        elif not field.message_type:
            if not entry.has_colon and value is entry.values[0]:
                self._fault(entry.line, f"{name} has no colon.", f"Write {name}: ...", True)
            if (scalar := self._scalar(field, value)) is not None:
                holder.append(scalar) if _is_repeated(field) else setattr(message, name, scalar)
        elif field.message_type.GetOptions().map_entry:
            self._add_pair(holder, value, path)
        elif _is_repeated(field):
            self.lines[(*path, len(holder))] = value.line
            path = (*path, len(holder))
            self.fill(holder.add(), value, path)
        else:
            holder.SetInParent()
            self.fill(holder, value, path)

    def _add_pair(self, mapping: Any, block: Block, path: FieldPath) -> None:
        pair = mapping.GetEntryClass()()
        self.fill(pair, block, (*path, "(entry)"))
        self.lines[(*path, pair.key)] = block.line
        if isinstance(pair.value, str):
            mapping[pair.key] = pair.value
        else:
            mapping[pair.key].CopyFrom(pair.value)

    def _scalar(self, field: Any, token: Lexeme) -> Any:
        """None after a fault with no likely meaning."""
        kind, text, is_string = field.cpp_type, token.text, token.kind == "string"
        cause = f"{field.name} cannot be " + (f'"{text[:60]}".' if is_string else f"{text[:60]}.")
        if kind == FieldDescriptor.CPPTYPE_STRING:
            if not is_string:
                self._fault(token.line, cause, f'Quote it: "{text[:60]}".', recovered=True)
            return text.encode(errors="surrogateescape").decode(errors="replace")
        value, allowed = self._literal(field, text)
        if value is not None:
            if is_string:
                self._fault(token.line, cause, "Remove the quotes.", recovered=True)
            return value
        guess = _guess(text, list(field.enum_type.values_by_name)) if field.enum_type else None
        fix = f"Did you mean {guess}?" if guess else f"Use {allowed}."
        self._fault(token.line, cause, fix, recovered=guess is not None)
        return field.enum_type.values_by_name[guess].number if guess else None

    @staticmethod
    def _literal(field: Any, text: str) -> tuple[Any, str]:
        """The value or None, and what the field allows."""
        if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL:
            return BOOLEANS.get(text), "true or false"
        if field.cpp_type not in RANGES:
            found = FLOAT.fullmatch(text)
            number = found and float(text.rstrip("fF") if found[1] else text)
            return number, "a number"
        span, value = RANGES[field.cpp_type], _integer(text)
        if value is not None and value not in span:
            value = None
        if not field.enum_type:
            return value, f"a whole number from {span[0]} to {span[-1]}"
        names = field.enum_type.values_by_name
        if text.isascii() and text in names:  # Protobuf cannot look up text that is not UTF-8.
            value = names[text].number
        return value, f"one of {', '.join(names)}"
