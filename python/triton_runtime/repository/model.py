"""One model, as the rules see it and add to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triton_runtime.repository.findings import FieldPath, FillVersion, Finding, Rewrite
from triton_runtime.repository.target import Target

Place = FieldPath | Path
"""A field of the config, or a file."""


MAX_FINDINGS, MAX_MESSAGE = 200, 2000


class _TooManyFindings(Exception):
    pass


def _shortened(text: str) -> str:
    """Cut the middle out of a message that quotes a very long value."""
    if len(text) <= MAX_MESSAGE:
        return text
    return f"{text[: MAX_MESSAGE // 2]}...{text[-MAX_MESSAGE // 2 :]}"


@dataclass(eq=False)
class Model:
    path: Path
    target: Target
    config_path: Path
    config: Any = None
    """A `ModelConfig`, completed as far as we can tell. None if it could not be read."""
    text: str = ""
    """The config, without the faults that have one meaning."""
    lines: dict[FieldPath, int] = field(default_factory=dict)
    versions: list[int] = field(default_factory=list)
    served: list[int] = field(default_factory=list)
    artifacts: list[Path] = field(default_factory=list)
    """Those of the served versions that exist, oldest first."""
    may_complete_itself: bool = False
    """Whether code that we don't run may add tensors, batching or decoupling to the config."""
    needs_auto_complete: bool = True
    """False only if it would load the same with --disable-auto-complete-config."""
    runs_in_stub: bool = False
    stub_hang: Finding | None = None
    """Set if its path would hang the Python stub here, whatever stock Triton would do."""
    _is_limited: bool = False
    """Whether we are inside `limiting_findings`."""
    is_clutter: bool = False
    """Whether this is a hidden or system directory that Triton takes for a model."""
    doubt: str | None = None
    """Why only a load can show whether it works."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_error]

    @property
    def blockers(self) -> list[Finding]:
        """The errors that a clean view of the repository cannot hide."""
        errors = [] if self.is_clutter else self.errors
        return [finding for finding in errors if not isinstance(finding.repair, Rewrite)]

    @property
    def steps(self) -> list[Any]:
        return list(self.config.ensemble_scheduling.step) if self.config else []

    @property
    def step_names(self) -> list[str]:
        return list(dict.fromkeys(step.model_name for step in self.steps if step.model_name))

    @property
    def served_path(self) -> Path:
        """Where Triton will find it."""
        return (self.target.destination or self.path.parent) / self.name

    @property
    def rewrite(self) -> Rewrite | None:
        """The config without the faults that have one meaning. The last repair has them all."""
        repairs = (finding.repair for finding in reversed(self.findings))
        return next((repair for repair in repairs if isinstance(repair, Rewrite)), None)

    @property
    def hidden(self) -> list[Finding]:
        """What stops it loading, unless Triton gets a clean view of the repository."""
        if self.is_clutter:
            return self.errors
        return [finding for finding in self.findings if isinstance(finding.repair, Rewrite)]

    def parameter(self, name: str) -> str | None:
        parameters = self.config.parameters
        return str(parameters[name].string_value).strip() if name in parameters else None

    def _locate(self, place: Place) -> tuple[Path, int | None]:
        if isinstance(place, Path):
            return place, None
        prefixes = (place[:length] for length in range(len(place), 0, -1))
        line = next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None)
        return self.config_path, line

    def error(
        self,
        place: Place,
        cause: str,
        fix: str,
        *,
        certain: bool = True,
        line: int | None = None,
        repair: Rewrite | FillVersion | None = None,
        subjects: tuple[int | str, ...] = (),
    ) -> None:
        """Record a fault. One that isn't `certain` is a warning."""
        path, field_line = self._locate(place)
        line = line or field_line
        cause, fix = _shortened(cause), _shortened(fix)
        finding = Finding(certain, self.name, path, line, cause, fix, repair, subjects)
        self.findings.append(finding)
        if self._is_limited and len(self.findings) >= MAX_FINDINGS:
            raise _TooManyFindings

    @contextmanager
    def limiting_findings(self) -> Iterator[None]:
        """Leave the block once there are too many findings, each of which costs a search."""
        self._is_limited = True
        try:
            yield
        except _TooManyFindings:
            self._is_limited, self.needs_auto_complete = False, True
            cause = f"the check gave up on it after {MAX_FINDINGS} findings."
            self.warn((), cause, "Correct those, and check it again.")
        finally:
            self._is_limited = False

    def warn(self, place: Place, cause: str, fix: str) -> None:
        self.error(place, cause, fix, certain=False)
