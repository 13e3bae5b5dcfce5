"""What the rest of the program may ask of a backend. Each file in `backends/` answers for one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from triton_runtime.base.errors import Error
from triton_runtime.repository.engines import GpuEngine
from triton_runtime.repository.model import Model
from triton_runtime.repository.needs import Needs, needs_of_instances
from triton_runtime.repository.target import Target

LFS_POINTER = b"version https://git-lfs"


class Artifact(NamedTuple):
    name: str
    platform: str = ""


class Allowed(NamedTuple):
    """What a parameter may be, in any letter case."""

    pattern: str
    advice: str


BOOLEAN = Allowed("1|0|true|false|on|off", "Use true or false.")
THREADS = Allowed(r"-\d{1,19}|0*(\d{1,3}|10[01]\d|102[0-4])", "Use up to 1024, or 0 for automatic.")


class HubModel(NamedTuple):
    name: str
    revision: str | None = None


class Variant(NamedTuple):
    """The builds of a backend that have the same libraries, and what installs each."""

    package: str
    cuda_package: str
    gpu_engine: GpuEngine | None
    """The library with which `cuda_package` uses a GPU."""
    extra: str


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
    package: str = ""
    """The Nix package that installs it."""
    extra: str = ""
    """The same for pip."""
    parameters: Mapping[str, Allowed] = field(default_factory=dict, hash=False)
    """Those whose values our own copy would refuse."""
    runs_model_code: bool = False
    """Whether a model may be Python, and so have requirements."""
    engines: Sequence[GpuEngine] = ()
    """Those with which our own copy can use a GPU."""
    cuda_package: str = ""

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

    def needs_own_packages(self, target: Target) -> bool:
        """Return whether a model's requirements.txt is installed even if the model has no code."""
        return False

    def gains_from_auto_complete(self, model: Model) -> bool:
        """Whether our copy would improve a config that is complete already."""
        return False

    def least_home(self, preferred: Path, models: Sequence[Model]) -> Path:
        """The smallest installed variant that would serve them as the preferred one does."""
        return preferred

    def least_variant(self, models: Sequence[Model]) -> Variant:
        """Return the smallest of our builds that serves these models, installed or not."""
        return Variant(self.package, self.cuda_package, next(iter(self.engines), None), self.extra)

    def how_to_install(self, target: Target) -> str:
        if self.extra and target.is_from_pip:
            return f"Run pip install '.[{self.extra}]' in the checkout"
        package = self.package or f"triton-{self.name}-backend"
        pinning = "" if self.package else ", after triton-runtime pin server"
        if Path("/etc/NIXOS").exists():
            how = "to services.triton.backends or to a mkEnv, as systemPackages links no backends"
            return f"Add {package} {how}{pinning}"
        return f"Run flox install CATALOG/{package} or add it to your mkEnv{pinning}"

    def check_installed(self, model: Model) -> None:
        target = model.target
        if target.backends is not None and self.name not in target.backends:
            cause = f"the {self.name} backend is not installed here."
            fix = f"{self.how_to_install(target)}, or set TRITON_BACKEND_DIR."
            model.error(("backend",), cause, fix, certain=target.must_serve)

    def check_parameters(self, model: Model) -> None:
        for name, allowed in self.parameters.items() if model.runs_in_stub else ():
            text = model.parameter(name)
            if text is not None and not re.fullmatch(allowed.pattern, text, re.I | re.A):
                model.error(
                    ("parameters", name), f"the parameter {name} is {text!r}.", allowed.advice
                )

    def check_libraries(self, model: Model) -> None:
        """Ours look beside the model's file and beside its config, and then as the loader does."""
        target, versions = model.target, [model.path / str(number) for number in model.served]
        for name in model.config.model_operations.op_library_filename:
            homes = [*versions, model.path, Path(), *target.library_path]
            if not any((home / name).is_file() for home in homes):
                cause, fix = f"the operator library {name} is missing.", "Put it beside the config."
                at = ("model_operations", "op_library_filename")
                model.error(at, cause, fix, certain=model.runs_in_stub and not target.destination)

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
        model.doubt = f"only the {self.name} backend can read its files" if self.name else None

    def inspect(self, file: Path) -> None:
        """A slower look than `check`, for a model that is being accepted. Raises Error."""

    def needs(self, model: Model) -> Needs:
        return needs_of_instances(model)

    def tokenizer(self, version: Path) -> Path | HubModel | None:
        """The one that its artifact in this directory names."""
        return None
