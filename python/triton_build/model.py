"""Package one model, or a repository of them, under `share/models`."""

import re
from pathlib import Path

from triton_build import BuildError
from triton_build.bytecode import precompile
from triton_build.tree import add_wheels, copy, link


def _is_model(directory: Path) -> bool:
    return directory.is_dir() and any(
        re.fullmatch(r"config\.pbtxt(\.template)?|configs|model-defaults\.json|\d+", entry.name)
        for entry in directory.iterdir()
    )


def _lay_out(root: Path, source: Path, files: dict[str, str]) -> None:
    copy(source, root)
    for name, file in files.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise BuildError(f"files.{name} is outside src. Use a path such as 1/model.onnx.")
        if (root / name).exists():
            raise BuildError(f"{name} is in both src and files. Remove one of them.")
        link(root / name, file)
    for path in sorted(root.rglob("*")):
        if not path.exists():
            raise BuildError(f"{path.relative_to(root)} links outside src. Put it in files.")


def build(
    out: Path,
    name: str,
    source: str,
    files: dict[str, str],
    wheels: list[str],
    locked: dict[str, list[str]],
) -> None:
    """Pinned `files` are linked, so that an edit to the code or config never stores them again."""
    repository = out / "share/models"
    _lay_out(repository / name if _is_model(Path(source)) else repository, Path(source), files)
    models = sorted(repository.iterdir())
    strays = [model.name for model in models if not _is_model(model)]
    if strays or not models:
        raise BuildError(
            f"src of {name} is neither a model nor a directory of models: found "
            f"{', '.join(strays) or 'nothing'}. A model has config.pbtxt or a version such as 1/."
        )
    for model in models:
        if not re.fullmatch(r"[\w-][\w.-]*", model.name, re.ASCII):
            raise BuildError(f"{model.name!r} is no model name. Use only A-Z a-z 0-9 . _ and -.")
        if any(model.rglob("*.py")):
            add_wheels(model, [*locked.get(model.name, locked.get(".", [])), *wheels])
    # An environment has another Python's code, and its own bytecode.
    foreign = [path.parents[1] for path in repository.rglob("bin/activate")]
    precompile(repository, leaving=[*foreign, *repository.glob("*/python-packages")])
