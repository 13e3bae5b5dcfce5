"""A status, as JSON and as text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from triton_runtime.base.text import Json, table
from triton_runtime.server.live.health import READY

SHORT_HASH = 12


@dataclass(frozen=True)
class ServerStatus:
    url: str
    state: str
    version: str | None = None
    pid: int | None = None
    supervisor_pid: int | None = None
    control_mode: str | None = None
    problem: str | None = None
    restarts: int | None = None
    release: str | None = None
    installed_release: str | None = None
    """What a restart would run."""


@dataclass(frozen=True)
class ModelStatus:
    name: str
    version: int | None
    sha256: str | None
    stale: bool
    expected: bool
    health: str
    problem: str | None
    repairs: int


@dataclass(frozen=True)
class Status:
    server: ServerStatus
    models: Sequence[ModelStatus]
    has_pool: bool = False
    """Whether an instance pool loads its models, and so knows which are stale."""

    @property
    def is_alive(self) -> bool:
        return self.server.state != "down"

    @property
    def is_healthy(self) -> bool:
        expected = (model for model in self.models if model.expected)
        return not self.server.problem and all(model.health == READY for model in expected)


def as_fields(status: Status) -> Json:
    models = list(map(asdict, status.models))
    return {"healthy": status.is_healthy, "server": asdict(status.server), "models": models}


def _heading(server: ServerStatus) -> str:
    title = " ".join(filter(None, ("Triton", server.version, "at", server.url, "is", server.state)))
    details = (
        server.pid and f"pid {server.pid}",
        server.supervisor_pid and f"supervised by {server.supervisor_pid}",
        server.restarts and f"restarts {server.restarts}",
        server.version and f"control mode {server.control_mode}",
    )
    line = ", ".join([title, *(detail for detail in details if detail)])
    return f"{line}: {server.problem}." if server.problem else line


def _row(model: ModelStatus) -> tuple[str, ...]:
    notes = (
        model.problem,
        None if model.expected else "not asked for",
        "changed since it was loaded" if model.stale else None,
        f"repairs {model.repairs}" if model.repairs else None,
    )
    said = "; ".join(filter(None, notes))
    version = "-" if model.version is None else str(model.version)
    content = (model.sha256 or "-")[:SHORT_HASH]
    return model.name, version, content, f"{model.health}: {said}" if said else model.health


def _release_lines(server: ServerStatus) -> list[str]:
    lines = [f"Release {server.release}"] if server.release else []
    if server.installed_release != server.release:
        lines.append(f"Another is installed, and a restart will run it: {server.installed_release}")
    return lines


def as_text(status: Status) -> str:
    rows = [("MODEL", "VERSION", "CONTENT", "HEALTH"), *map(_row, status.models)]
    models = [table(rows)] if status.models else []
    return "\n".join([_heading(status.server), *_release_lines(status.server), *models])
