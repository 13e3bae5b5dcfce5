"""What the rest of the program may ask of a backend. Each file in `backends/` answers for one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from triton_runtime.base.errors import Error
from triton_runtime.repository.model import Model
from triton_runtime.repository.needs import Needs, needs_of_instances

LFS_POINTER = b"version https://git-lfs"


class Artifact(NamedTuple):
    name: str
    platform: str = ""


class HubModel(NamedTuple):
    name: str
    revision: str | None = None


class Uninspectable(Error):
    """The file may be sound, and we cannot tell."""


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


@dataclass(frozen=True)
class Backend:
    """The defaults suit a compiled backend of which we know only the name."""

    name: str
    artifacts: Sequence[Artifact] = ()
    """What it looks for in a version's directory."""
    newer_platforms: Sequence[str] = ()
    nickname: str = ""
    """What people write in place of its name."""
    is_stock: bool = True
    """Whether NVIDIA has one of this name, whose rules we can therefore hold a model to."""
    is_guessed: bool = True
    """Whether Triton knows its artifact, and picks it for a config that names no backend."""
    needs_regular_file: bool = False
    uses_stub: Literal["never", "ours", "always"] = "never"
    """With "ours", NVIDIA's is compiled and ours is Python-based."""

    @property
    def label(self) -> str:
        """As TRITON_MODEL_BACKEND and the env file spell it."""
        return self.name

    @property
    def library(self) -> str:
        return f"libtriton_{self.name}.so"

    def is_python_based(self, installed: Path) -> bool:
        """Whether the copy in this directory runs its models in the stub."""
        return not any(installed.glob("libtriton_*.so"))

    def runs_in_stub(self, model: Model) -> bool:
        return (model.target.backends or {}).get(self.name, False)

    def check_installed(self, model: Model) -> None:
        if model.target.backends is not None and self.name not in model.target.backends:
            cause = f"the {self.name} backend is not installed here."
            model.warn(("backend",), cause, "Install it, or set TRITON_BACKEND_DIR.")

    def artifact_name(self, model: Model) -> str:
        chosen: str = model.config.default_model_filename
        return chosen if self.is_guessed else self.artifacts[0].name

    def main_file(self, model: Model, artifact: Path) -> Path:
        """Some artifacts are directories."""
        return artifact

    def companions(self, artifact: Path) -> list[Path]:
        """The files that must move with it."""
        return []

    def check(self, model: Model) -> None:
        """Judge `model.artifacts` against the config, and complete that as the backend would."""
        model.may_complete_itself = bool(self.name)

    def inspect(self, file: Path) -> None:
        """A slower look than `check`, for a model that is being accepted. Raises Error."""

    def needs(self, model: Model) -> Needs:
        return needs_of_instances(model)

    def tokenizer(self, version: Path) -> Path | HubModel | None:
        """The one that its artifact in this directory names."""
        return None
