"""A checked repository as text or as JSON."""

from collections.abc import Iterator
from pathlib import Path

from triton_runtime.base.text import Json
from triton_runtime.repository.reader import Repository, read_repository
from triton_runtime.repository.target import Target


def check(path: Path, target: Target, model: str | None) -> Repository:
    repository = read_repository(path, target, [model] if model is not None else None)
    if not repository.models and not repository.own_findings:
        repository.add(path, "it has no models, so Triton would answer nothing.", "Add one.")
    return repository


def passes(repository: Repository) -> bool:
    return not any(finding.is_error for finding in repository.findings)


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"


def as_text(repository: Repository) -> Iterator[str]:
    findings = repository.findings
    for finding in findings:
        yield f"{finding.place}: {finding.severity}: {finding.cause}"
        yield f"  {finding.fix}"
    errors = sum(finding.is_error for finding in findings)
    summary = f"{_count(errors, 'error')} and {_count(len(findings) - errors, 'warning')}"
    summary = f"Checked {_count(len(repository.models), 'model')}: {summary}."
    if repairable := sum(finding.repair is not None for finding in findings):
        summary += f" --fix repairs {repairable}."
    yield summary


def as_json(repository: Repository, target: Target) -> Json:
    return {
        "ok": passes(repository),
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
    }
