"""The file that each served version must have."""

from pathlib import Path

from triton_runtime.base.errors import closest
from triton_runtime.repository.backend import check_not_placeholder
from triton_runtime.repository.backends import ARTIFACTS, backend_of
from triton_runtime.repository.findings import FillVersion
from triton_runtime.repository.model import Model


def repair_from_beside(model: Model, version: Path) -> tuple[str, FillVersion | None]:
    """Advice and a repair if the artifact is beside the config, and otherwise nothing."""
    named = backend_of(model).artifact_name(model) if model.config else ""
    known = [(backend_of(model), named)] if named else [(b, found.name) for b, found in ARTIFACTS]
    beside = [(b, model.path / name) for b, name in known if (model.path / name).exists()]
    if not beside:
        return "", None
    backend, artifact = beside[0]
    fix, files = f"Move {artifact.name} into {version}/.", [artifact, *backend.companions(artifact)]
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
    is_stock = backend_of(model).is_stock
    certain = is_stock and not model.config.cc_model_filenames
    certain &= model.runs_in_stub or not model.config.runtime
    model.error(artifact, cause, fix or "Add it.", certain=certain, repair=repair)


def check(model: Model) -> None:
    backend = backend_of(model)
    if not (backend.name and (name := backend.artifact_name(model))):
        return
    for number in model.served:
        version = model.path / str(number)
        artifact = backend.main_file(model, version / name)
        if not artifact.exists():
            _report_missing(model, artifact, version)
        elif not (backend.is_stock and model.target.opens_artifacts):
            continue
        elif not artifact.is_file():
            cause = "it is not a regular file."
            model.error(artifact, cause, "Put the file there.", certain=backend.needs_regular_file)
        elif check_not_placeholder(model, artifact):
            model.artifacts.append(artifact)
