"""Whether a packaged Python model will find what it imports, told without running it."""

import ast
import re
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from triton_runtime.base.walk import with_steps
from triton_runtime.repository.backends.python import ALWAYS_THERE
from triton_runtime.repository.model import Model
from triton_runtime.repository.requirements import ENVIRONMENT, INSTALLED

FIX = (
    "List its wheel in the model's requirements.txt and run triton-runtime pin requirements, "
    "or give it to mkModel in wheels."
)


def _certain_imports(file: Path) -> Iterator[tuple[str, int]]:
    """Those at the top, with their lines. One in a `try` or a function may never be needed."""
    for node in ast.parse(file.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from ((alias.name.partition(".")[0], node.lineno) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0], node.lineno
        elif re.search(r"\bsys\.path\b|\baddsitedir\b", ast.unparse(node)):
            return  # From here on, only running it would tell.


def _missing_from(main: Path, wheels: Sequence[str]) -> Iterator[tuple[Path, int, str]]:
    """The stub also looks beside the model's file, and in the model's directory."""
    own = [str(main.parent), str(main.parent.parent)]

    def siblings(file: Path) -> Iterator[Path]:
        found = (PathFinder.find_spec(name, own) for name, _ in _certain_imports(file))
        return (
            Path(one.origin) for one in found if one and one.origin and one.origin.endswith(".py")
        )

    for file in with_steps([main], siblings):
        for name, line in _certain_imports(file):
            if name not in ALWAYS_THERE and not PathFinder.find_spec(name, [*own, *wheels]):
                yield file, line, name


def check_imports(model: Model, shared_wheels: Sequence[str]) -> None:
    if model.errors or model.config.backend != "python" or model.parameter(ENVIRONMENT):
        return
    listing = model.path / "python-path.txt"
    wheels = [*(listing.read_text().splitlines() if listing.exists() else ()), *shared_wheels]
    wheels.append(str(model.path / INSTALLED))
    # A .pth file can add any module, so with one we only warn.
    is_certain = not any(any(Path(wheel).glob("*.pth")) for wheel in wheels)
    for main in model.artifacts:
        for file, line, name in _missing_from(main, wheels):
            cause = f"it imports {name}, which none of its wheels has."
            model.error(file, cause, FIX, line=line, certain=is_certain)
