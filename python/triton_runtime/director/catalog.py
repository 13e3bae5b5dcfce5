"""Reading the repositories that the instances share."""

from collections.abc import Sequence
from pathlib import Path

from triton_runtime.base.errors import Problems
from triton_runtime.base.files import require_plain_name
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import read_repository
from triton_runtime.repository.target import NEWEST, Target


def members_of(repositories: Sequence[Path], names: Sequence[str]) -> set[str]:
    """The named models and their steps, with any that are absent."""
    repository, *others = repositories
    found = read_repository(repository, Target(NEWEST, opens_artifacts=False), names, others)
    return {*names, *(step for model in found.models.values() for step in model.step_names)}


def read_models(repositories: Sequence[Path], target: Target, names: Sequence[str]) -> list[Model]:
    """The named models and their steps, each after those that it needs. Raises if one is faulty."""
    repository, *others = repositories
    found, problems = read_repository(repository, target, names, others), Problems()
    for finding in found.findings:
        if finding.is_error or finding.repair:
            advice = f" triton-runtime check --fix {repository} does it." if finding.repair else ""
            problems.add(f"{finding}{advice}")
    for model in found.models.values():
        with problems.gather():
            require_plain_name(model.name, repr(str(model.path)))
        if model.stub_hang:
            problems.add(str(model.stub_hang))
    problems.raise_any()
    return found.with_steps(found.models)
