"""A checked repository as text or as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from triton_runtime.base.text import Json
from triton_runtime.repository.check.trial import ANSWERED, Trial
from triton_runtime.repository.findings import names_text
from triton_runtime.repository.reader import Repository, read_repository
from triton_runtime.repository.target import Target


def check(path: Path, target: Target, model: str | None, may_be_empty: bool = False) -> Repository:
    repository = read_repository(path, target, [model] if model is not None else None)
    if not (repository.models or repository.own_findings or may_be_empty):
        repository.add(path, "it has no models, so Triton would answer nothing.", "Add one.")
    return repository


def passes(repository: Repository, trials: Sequence[Trial] = ()) -> bool:
    has_errors = any(finding.is_error for finding in repository.findings)
    return not has_errors and all(trial.state == ANSWERED for trial in trials)


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"


def _doubts(repository: Repository) -> dict[str, str]:
    models = repository.models.values()
    return {model.name: model.doubt for model in models if model.doubt and not model.errors}


def finding_lines(repository: Repository) -> Iterator[str]:
    for finding in repository.findings:
        yield f"{finding.place}: {finding.severity}: {finding.cause}"
        yield f"  {finding.fix}"


def summary_lines(repository: Repository, trials: Sequence[Trial] | None) -> Iterator[str]:
    findings, doubts = repository.findings, _doubts(repository) if trials is None else {}
    for doubt in dict.fromkeys(doubts.values()):
        names = names_text(name for name in doubts if doubts[name] == doubt)
        yield f"Reading cannot fully judge {names}, as {doubt}."
    errors = sum(finding.is_error for finding in findings)
    summary = f"{_count(errors, 'error')} and {_count(len(findings) - errors, 'warning')}"
    summary = f"Checked {_count(len(repository.models), 'model')}: {summary}."
    if repairable := sum(finding.repair is not None for finding in findings):
        summary += f" --fix repairs {repairable}."
    if doubts:
        summary += " --load tries each in Triton."
    if trials:
        summary += f" {sum(one.state == ANSWERED for one in trials)} of {len(trials)} answered."
    yield summary


def as_text(repository: Repository) -> Iterator[str]:
    yield from finding_lines(repository)
    yield from summary_lines(repository, None)


def as_json(repository: Repository, target: Target, trials: Sequence[Trial] | None = None) -> Json:
    return {
        "ok": passes(repository, trials or ()),
        "triton_version": "{}.{}".format(*target.version),
        "models": list(repository.models),
        "findings": [
            {
                "severity": finding.severity,
                "model": finding.model,
                "file": str(finding.path),
                "line": finding.line,
                "cause": finding.cause,
                "fix": finding.fix,
                "repairable": finding.repair is not None,
            }
            for finding in repository.findings
        ],
        "unjudged": _doubts(repository) if trials is None else {},
        "loads": None if trials is None else list(map(asdict, trials)),
    }
