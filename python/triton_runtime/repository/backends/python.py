"""The Python backend, and what can be told of a model's code without running it."""

import ast
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from triton_runtime.base.text import MAX_TEXT_BYTES
from triton_runtime.repository.backend import Artifact, Backend, check_not_placeholder
from triton_runtime.repository.config import undeclared
from triton_runtime.repository.model import Model
from triton_runtime.repository.requirements import ENVIRONMENT, MODEL_DIRECTORY

CLASS = "TritonPythonModel"
# With any of these, a module can define names that its text doesn't show.
DYNAMIC = {"*", "__getattr__", "exec", "globals", "locals", "setattr", "vars", "modules"}
ALWAYS_THERE = {*sys.stdlib_module_names, "numpy", "triton_python_backend_utils"}


def _parse(model: Model, file: Path) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(file.read_bytes())
            compile(tree, file.name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        cause = f"it is not valid Python: {getattr(error, 'msg', error)}."
        # Its own Python may be newer than ours.
        line, certain = getattr(error, "lineno", None), not model.parameter(ENVIRONMENT)
        model.error(file, cause, "Correct it.", line=line, certain=certain)
    except (RecursionError, MemoryError):
        model.warn(file, "it is nested too deeply to check.", "Simplify it.")
    else:
        return tree
    return None


def _names(tree: ast.AST) -> list[str]:
    """Every identifier, however it is used."""
    keys = ("id", "name", "asname", "attr")
    fields = (getattr(node, key, None) for node in ast.walk(tree) for key in keys)
    return [name for name in fields if isinstance(name, str)]


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").partition(".")[0]


def _may_complete_config(model: Model, file: Path) -> bool:
    if file.stat().st_size > MAX_TEXT_BYTES or (tree := _parse(model, file)) is None:
        return True
    if not ALWAYS_THERE.issuperset(_imports(tree)):
        model.doubt = "what its code imports must be found"
    names = _names(tree)
    if DYNAMIC.intersection(names):
        return True
    if CLASS not in names:
        model.error(file, f"it defines no {CLASS}.", "Give the model's class that name.")
        return True
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == CLASS]
    if names.count(CLASS) > 1 or not classes:
        return True
    (found,) = classes
    inherits = any(ast.unparse(base) != "object" for base in found.bases)
    if inherits or found.keywords or found.decorator_list:
        return True
    if "execute" not in names:
        cause = f"{CLASS} has no execute method, so it loads and answers nothing."
        model.error(file, cause, "Add execute(self, requests).", line=found.lineno)
    return "auto_complete_config" in names


def _is_archive(path: Path) -> bool:
    """Of a kind that Triton unpacks: tar, with gzip or without."""
    with path.open("rb") as file:
        start = file.read(262)
    return start.startswith(b"\x1f\x8b") or start.endswith(b"ustar")


def _check_environment(model: Model, typed: str) -> None:
    at, is_inside = ("parameters", ENVIRONMENT), typed.startswith(MODEL_DIRECTORY)
    path = Path(typed.replace(MODEL_DIRECTORY, str(model.path), 1))
    if not path.exists():
        cause = f"the environment {path} is missing{'' if is_inside else ' from this host'}."
        certain = is_inside or model.target.backends is not None
        model.error(at, cause, "Add it, or remove the parameter.", certain=certain)
    elif path.is_dir() and not (path / "bin/activate").exists():
        cause = f"the environment {path} has no bin/activate, which Triton needs."
        model.error(at, cause, "Pack it with conda-pack, and give the archive or its contents.")
    elif path.is_file() and check_not_placeholder(model, path) and not _is_archive(path):
        cause = f"the environment {path} is no tar.gz archive."
        model.error(at, cause, "Pack it with conda-pack --format tar.gz.")
    if (stub := model.path / "triton_python_backend_stub").exists():
        cause = "a stub suits only the Triton that it was built for, and is seldom needed here."
        model.warn(stub, cause, "Remove it, unless the server is pinned and has no such Python.")


class Python(Backend):
    def is_python_based(self, installed: Path) -> bool:
        return True  # Its library is what starts the stub.

    def runs_in_stub(self, model: Model) -> bool:
        return True

    def check_installed(self, model: Model) -> None:
        if (runtime := model.config.runtime) in ("", self.library):
            super().check_installed(model)
        else:
            cause = f"the Python backend has no runtime {runtime!r}."
            model.error(("runtime",), cause, "Remove it.")

    def check(self, model: Model) -> None:
        name = model.config.default_model_filename
        if not name.endswith(".py") or "." in name.removesuffix(".py"):
            cause = f"the Python backend cannot import {name!r}."
            model.error(("default_model_filename",), cause, "End it in .py, with no other dot.")
        imported = model.name if model.target.has_utf8_stub else str(model.served_path)
        if not (model.stub_hang or imported.isascii()):
            fix = "Rename it, or reach it through a link with a plain name."
            model.error(model.path, "the Python backend cannot import from outside ASCII.", fix)
        if environment := model.parameter(ENVIRONMENT):
            _check_environment(model, environment)
            model.doubt = "its execution environment must start"
        verdicts = [_may_complete_config(model, file) for file in model.artifacts]
        model.may_complete_itself = not verdicts or any(verdicts)
        if not any(verdicts):
            return
        model.doubt = "its code may complete its config"
        if gap := undeclared(model):
            cause, fix = gap
            model.warn((), f"{cause}. That works only if auto_complete_config fills it in.", fix)


BACKEND = Python(
    "python",
    [Artifact("model.py")],
    needs_regular_file=True,
    uses_stub="always",
    package="triton-python-backend",
    extra="server",
    runs_model_code=True,
)
