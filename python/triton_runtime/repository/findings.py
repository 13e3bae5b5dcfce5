"""What is wrong, where, and what to do about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

FieldPath = tuple[str | int, ...]
"""Such as `("input", 0, "dims")`. A map's entries go by their keys."""


@dataclass(frozen=True)
class Rewrite:
    path: Path
    content: bytes


@dataclass(frozen=True)
class FillVersion:
    """Make a version directory if need be, and move some of the model's files into it."""

    directory: Path
    files: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Finding:
    is_error: bool
    model: str | None
    path: Path
    line: int | None
    cause: str
    fix: str
    repair: Rewrite | FillVersion | None = None
    """Set when the fault has only one meaning."""
    subjects: tuple[int | str, ...] = ()
    """In an ensemble, the positions of the steps and the names of the tensors at fault."""

    @property
    def severity(self) -> str:
        return "error" if self.is_error else "warning"

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else str(self.path)

    def __str__(self) -> str:
        return f"{self.place}: {self.cause} {self.fix}"


def shape_text(dims: Iterable[int]) -> str:
    return f"[{', '.join(map(str, dims))}]"


def names_text(names: Iterable[str], limit: int = 8) -> str:
    shown = [repr(name) for name in names]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more or "none"
