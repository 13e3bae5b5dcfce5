"""Reading a repository: apply every rule to every model, then look across models."""

import graphlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from triton_runtime.base.errors import Error, did_you_mean
from triton_runtime.base.files import is_hidden
from triton_runtime.base.text import BadFile
from triton_runtime.base.walk import with_steps
from triton_runtime.repository.backends import ARTIFACTS, backend_of
from triton_runtime.repository.config import read_config
from triton_runtime.repository.findings import Finding
from triton_runtime.repository.model import Model
from triton_runtime.repository.rules import (
    artifacts,
    backends,
    ensemble_flow,
    ensemble_steps,
    requirements,
    samples,
    scheduling,
    sequences,
    tensors,
    versions,
)
from triton_runtime.repository.target import Target

BROKEN_LINK = ("it is a broken link, which stops Triton listing the directory.", "Remove it.")


@dataclass
class Repository:
    path: Path
    models: dict[str, Model] = field(default_factory=dict)
    own_findings: list[Finding] = field(default_factory=list)
    """Those that belong to no model."""

    @property
    def findings(self) -> list[Finding]:
        ordered = (
            sorted(dict.fromkeys(model.findings), key=lambda found: (found.path, found.line or 0))
            for model in self.models.values()
        )
        return self.own_findings + [finding for findings in ordered for finding in findings]

    def add(self, path: Path, cause: str, fix: str) -> None:
        self.own_findings.append(Finding(True, None, path, None, cause, fix))

    def with_steps(self, names: Iterable[str]) -> list[Model]:
        """The named models, each after those that Triton loads along with it."""
        known = self.models
        found = with_steps(names, lambda name: known[name].step_names if name in known else ())
        return [known[name] for name in found if name in known]


def _ask_backend(model: Model) -> None:
    is_declared = bool(model.config.input and model.config.output)
    backend_of(model).check_parameters(model)
    backend_of(model).check(model)
    requirements.check(model)
    # A compiled backend may add batching even to a full config.
    is_known = model.runs_in_stub or not model.config.backend
    may_change = model.may_complete_itself or backend_of(model).gains_from_auto_complete(model)
    model.needs_auto_complete = may_change or not (is_declared and is_known)


def _apply_rules(model: Model) -> None:
    entries = sorted(model.path.iterdir())
    for entry in entries:
        if not entry.exists():
            model.error(entry, *BROKEN_LINK)
    directories = [entry for entry in entries if entry.is_dir()]
    first = directories[0] if directories else None
    read_config(model)
    if model.config:
        backends.complete(model, first)
    versions.check(model, directories)
    if not model.config:
        return
    backends.check(model, first)
    # Triton judges these before a backend completes the config, and the rest after.
    scheduling.check(model)
    sequences.check(model)
    ensemble_flow.check(model)
    artifacts.check(model)
    _ask_backend(model)
    tensors.check(model)
    samples.check(model)


def looks_like_model(path: Path) -> bool:
    artifacts = (f"[0-9]*/{found.name}" for _, found in ARTIFACTS)
    return any(any(path.glob(pattern)) for pattern in ("config.pbtxt", *artifacts))


def _explain_non_model(model: Model) -> None:
    """One finding in place of the many that a directory which is no model would get."""
    path = model.path
    if is_hidden(model.name):
        model.is_clutter = True
        cause = f"Triton takes every directory for a model, even {model.name}."
        fix = "Move it out of the repository, or serve with triton-serve, which hides it."
    elif looks_like_model(path) or model.versions or any(f.repair for f in model.findings):
        return
    elif inner := next((entry for entry in path.iterdir() if looks_like_model(entry)), None):
        if inner.name[1:].isdigit():
            return  # A misnamed version, such as v1, with the config inside it.
        cause = f"it holds models, such as {inner.name}, and Triton looks only one level down."
        fix = f"Use {path} as the repository, or move its models up."
    else:
        return
    model.findings.clear()
    model.config = None
    model.error(path, cause, fix)


def _choose_config(model: Model) -> None:
    name, named = model.target.config_name, model.path / "configs"
    if name and (chosen := named / f"{name}.pbtxt").exists():
        model.config_path = chosen
    elif name is None and not any(model.path.glob("config.pbtxt*")):
        for first in sorted(named.glob("*.pbtxt"))[:1]:
            model.config_path, flag = first, f"--model-config-name={first.stem}"
            cause = "the model has no config.pbtxt, so it is checked with this one."
            model.warn(model.config_path, cause, f"Give Triton {flag}.")


def _read_model(path: Path, target: Target) -> Model:
    model = Model(path, target, path / "config.pbtxt")
    try:
        _choose_config(model)
        with model.limiting_findings():
            _apply_rules(model)
        if model.errors:
            _explain_non_model(model)
    except OSError as error:
        cause = f"it cannot be read: {error.strerror}."
        model.error(Path(error.filename or path), cause, "Check its name and permissions.")
        model.is_clutter = is_hidden(model.name)
    except BadFile as error:
        model.error(error.path, error.cause, error.fix, line=error.line)
    except Error as error:
        model.error(path, "its template cannot be expanded:", " ".join(str(error).splitlines()))
    return model


def _check_ensembles(models: dict[str, Model]) -> None:
    """Inner ones first, since an outer one needs to know whether they are decoupled."""
    needs = {name: set(model.step_names) for name, model in models.items() if model.steps}
    while True:
        try:
            order = list(graphlib.TopologicalSorter(needs).static_order())
            break
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            model = models[cycle[0]]
            index = [step.model_name for step in model.steps].index(cycle[1])
            cause = f"ensembles contain each other in a cycle: {' -> '.join(cycle)}."
            model.error(ensemble_flow.step_place(index), cause, "Remove a step.", subjects=(index,))
            needs[cycle[0]].remove(cycle[1])
    for name in order:
        if name in needs:
            with models[name].limiting_findings():
                ensemble_steps.check(models[name], models)


def _root_is_one_level_down(repository: Repository) -> bool:
    path = repository.path
    if any(not model.errors for model in repository.models.values()):
        return False
    resolved = path.resolve()
    if looks_like_model(path):
        cause, right = "it is one model, not a repository of them.", resolved.parent
    elif resolved.name.isdigit() and looks_like_model(resolved.parent):
        cause, right = "it is one version of a model, not a repository.", resolved.parents[1]
    else:
        return False
    repository.add(path, cause, f"Use {right}.")
    return True


def read_repository(
    path: Path, target: Target, names: Iterable[str] | None = None, others: Sequence[Path] = ()
) -> Repository:
    """Every model, or else the named ones and their steps, which Triton can load by themselves.

    `others` are further repositories of the same server.
    """
    repository = Repository(path)
    entries = {entry.name: entry for root in (*others, path) for entry in sorted(root.iterdir())}
    present = {name for name, entry in entries.items() if entry.is_dir()}
    if names is None:
        for entry in entries.values():
            if not entry.exists():
                repository.add(entry, *BROKEN_LINK)

    def read(name: str) -> list[str]:
        """Returns the steps that are here."""
        if name not in repository.models:
            repository.models[name] = _read_model(entries[name], target)
        return [step for step in repository.models[name].step_names if step in present]

    for name in sorted(present) if names is None else names:
        if name in present:
            read(name)
        else:
            fix = did_you_mean(name, present).strip() or "Add it, or correct the name."
            repository.add(path, f"it has no model {name!r}.", fix)
    with_steps(list(repository.models), read)
    if names is None and _root_is_one_level_down(repository):
        repository.models.clear()
    _check_ensembles(repository.models)
    return repository
