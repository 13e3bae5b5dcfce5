"""Declaring variables as the fields of a frozen dataclass, and parsing them.

A group has no eq and no repr: every command pays to make each method, and a repr shows keys.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, cast

from triton_runtime.base.errors import Problems
from triton_runtime.base.redaction import without_secrets
from triton_runtime.settings.kinds import Kind, Value

Group = TypeVar("Group")


@dataclass(frozen=True)
class Declaration:
    variable: str
    kind: Kind[Any]
    default: str | None
    help: str

    def text_in(self, environment: Mapping[str, str]) -> str | None:
        text = environment.get(self.variable)
        return text if text or (text == "" and self.kind.keeps_empty) else self.default

    def complaint(self, text: str) -> str:
        shown = "not valid" if self.kind.is_secret else without_secrets(repr(text))
        line = f"{self.variable} is {shown}. Use {self.kind.allowed}."
        if text.startswith("tcp://"):
            line += " Kubernetes set it for a service: give the pod enableServiceLinks: false."
        return line


def setting(variable: str, kind: Kind[Value], help: str, default: str | None = None) -> Value:
    """Declare a field. It is None when the variable is unset or empty and has no default."""
    declaration = Declaration(variable, kind, default, help)
    return cast(Value, field(metadata={"declaration": declaration}))


def declarations(group: type[Any]) -> dict[str, Declaration]:
    return {member.name: member.metadata["declaration"] for member in fields(group)}


def load(
    group: type[Group], environment: Mapping[str, str], checks_conflicts: bool = True
) -> Group:
    """Parse one group of settings, and report all of its bad values together.

    A group may have a static `conflicts`, which takes the valid values and yields more problems.
    """
    values, problems = {}, Problems()
    for name, declared in declarations(group).items():
        text = declared.text_in(environment)
        try:
            values[name] = None if text is None else declared.kind.parse(text)
        except (ValueError, KeyError):
            problems.add(declared.complaint(text or ""))
    if checks_conflicts and hasattr(group, "conflicts"):
        for line in group.conflicts(values):  # type: ignore[attr-defined]
            problems.add(line)
    problems.raise_any()
    return group(**values)


def check_all(groups: Iterable[type[Any]], environment: Mapping[str, str]) -> None:
    """Report the bad values of several groups together."""
    problems = Problems()
    for group in groups:
        with problems.gather():
            load(group, environment)
    problems.raise_any()
