"""The file that each served version must have, and what can be told from its first bytes."""

import json
from pathlib import Path

from triton_runtime.base.errors import closest
from triton_runtime.base.text import MAX_TEXT_BYTES
from triton_runtime.repository.findings import FillVersion
from triton_runtime.repository.model import Model
from triton_runtime.repository.rules.backends import FORMATS, STOCK

LFS_POINTER = b"version https://git-lfs"


def _expected_name(model: Model) -> str:
    config = model.config
    return "model.json" if config.backend == "vllm" else str(config.default_model_filename)


def repair_from_beside(model: Model, version: Path) -> tuple[str, FillVersion | None]:
    """Advice and a repair if the artifact is beside the config, and otherwise nothing."""
    named = _expected_name(model) if model.config else ""
    names = [named] if named else [found.artifact for found in FORMATS]
    beside = [model.path / name for name in names if (model.path / name).exists()]
    if not beside:
        return "", None
    fix, files = f"Move {beside[0].name} into {version}/.", beside[:1]
    if files[0].suffix == ".onnx" and files[0].is_file():
        from triton_runtime.repository.onnx_file import external_files

        files += [model.path / name for name in external_files(files[0])]
    elif files[0].suffix == ".xml":
        files.append(files[0].with_suffix(".bin"))
    # A moved link may point elsewhere, and a second artifact leaves us a choice.
    is_plain = all(f.parent == model.path and f.exists() and not f.is_symlink() for f in files)
    is_free = not any((version / file.name).exists() for file in files)
    has_one_meaning = len(beside) == 1 and is_plain and is_free
    return fix, FillVersion(version, tuple(files)) if has_one_meaning else None


def _report_missing(model: Model, artifact: Path, version: Path) -> None:
    cause, repair = "it is missing.", None
    names = [path.name for path in version.iterdir()]
    alike = [name for name in names if Path(name).suffix == artifact.suffix]
    if artifact.is_symlink():
        cause, fix = f"it links to {artifact.readlink()}, which is missing.", "Copy the real file."
    elif guess := closest(artifact.name, alike, 0) or closest(artifact.name, names, 0.85):
        fix = f'Rename {guess} to {artifact.name}, or set default_model_filename: "{guess}".'
    else:
        fix, repair = repair_from_beside(model, version)
        if len(model.versions) > 1:
            cause, repair = f"it is missing, and version {version.name} is served.", None
            fix = fix or f"Add it, remove {version.name}/, or change version_policy."
    is_stock = model.config.backend in STOCK
    certain = is_stock and not model.config.cc_model_filenames and not model.config.runtime
    model.error(artifact, cause, fix or "Add it.", certain=certain, repair=repair)


def check_not_placeholder(model: Model, file: Path) -> bool:
    """Whether it may be the real thing, rather than what a failed transfer leaves."""
    with file.open("rb") as opened:
        start = opened.read(64)
    if start.startswith(LFS_POINTER):
        model.error(file, "it is a Git LFS pointer, not the file itself.", "Run git lfs pull.")
    elif not start:
        model.error(file, "it is empty.", "Copy or export it again.")
    elif start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        model.error(file, "it is a web page, not a model.", "Download the file itself.")
    else:
        return True
    return False


def _check_engine_arguments(model: Model, file: Path) -> None:
    if file.stat().st_size > MAX_TEXT_BYTES:
        return
    try:
        if not isinstance(json.loads(file.read_bytes().decode()), dict):
            model.error(file, "it is not a JSON object.", 'Write {"model": ...}.')
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", None)
        model.error(file, f"it is not JSON: {error}.", "Save it as plain UTF-8 JSON.", line=line)


def _check_torch_format(model: Model, file: Path) -> None:
    with file.open("rb") as opened:
        if not opened.read(2).startswith((b"PK", b"\x80")):
            model.warn(file, "it is neither a zip nor a pickle.", "Save it with torch.jit.save.")


def _inner_file(model: Model, artifact: Path) -> Path:
    """Two formats allow or need a directory."""
    if model.config.platform == "tensorflow_savedmodel":
        text_form = artifact / "saved_model.pbtxt"
        return text_form if text_form.exists() else artifact / "saved_model.pb"
    if model.config.backend == "onnxruntime" and artifact.is_dir():
        return artifact / "model.onnx"
    return artifact


def check(model: Model) -> None:
    name, backend = _expected_name(model), model.config.backend
    if not name or not backend:
        return
    for number in model.served:
        version = model.path / str(number)
        artifact = _inner_file(model, version / name)
        if not artifact.exists():
            _report_missing(model, artifact, version)
        elif backend not in STOCK or not model.target.opens_artifacts:
            continue
        elif not artifact.is_file():
            certain = backend in ("onnxruntime", "python", "pytorch", "tensorrt", "vllm")
            model.error(
                artifact, "it is not a regular file.", "Put the file there.", certain=certain
            )
        elif check_not_placeholder(model, artifact):
            model.artifacts.append(artifact)
            if backend == "vllm":
                _check_engine_arguments(model, artifact)
            elif backend == "pytorch" and artifact.suffix != ".py":
                _check_torch_format(model, artifact)
