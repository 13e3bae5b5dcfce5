"""What a recipe is, and what it gives: which files make the model, and where each goes."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.models.sources.listing import Listing, SourceFile, parents
from triton_runtime.models.store.origin import Origin
from triton_runtime.models.store.records import Choices, RecipeId
from triton_runtime.repository.backend import LFS_POINTER
from triton_runtime.repository.backends.transformers import Engines
from triton_runtime.repository.fitting import Llm
from triton_runtime.repository.target import Target

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tools:
    list_files: Callable[[Origin], Listing]
    download: Callable[[SourceFile], Path]
    choices: Choices = Choices()  # noqa: RUF009
    target: Target = Target()  # noqa: RUF009
    """The host that is to store or serve the model."""
    own_choices: Collection[str] = ()
    """The names of the choices that were made for this model alone, and not for every source."""

    def report_unused(self, choice: str, message: str) -> None:
        """Warn of a choice that has no effect, or refuse it if it was made for this model alone."""
        if choice in self.own_choices:
            raise Error(f"{message} Remove the key {choice}.")
        log.warning("%s", message)

    @cached_property
    def engines(self) -> Engines:
        return Engines.of(self.target)


@dataclass(frozen=True)
class Preparation:
    """What backends/transformers/hub_export.py is to do to a model, once its files have come."""

    task: str
    engine: str
    precision: str
    has_graph: bool
    has_weights: bool
    """Whether PyTorch's weights are fetched, so that its library can give reference answers."""
    why_torch: str | None = None
    """A setting for which an ONNX file, as it is, would give another answer."""

    @property
    def exports(self) -> bool:
        return self.engine != "torch" and not self.has_graph

    @property
    def changes_files(self) -> bool:
        """Whether it does more than check the weights and record the reference answers."""
        return (self.engine != "torch" and self.has_weights) or self.precision != "fp32"

    @property
    def has_work(self) -> bool:
        return self.has_weights or self.changes_files

    @property
    def arguments(self) -> list[str]:
        return [self.task, self.engine, self.precision]


@dataclass(frozen=True)
class Layout:
    listing: Listing
    files: dict[str, SourceFile | bytes]
    """By their path in the model. Bytes are a file that we write."""
    empty_directories: frozenset[str] = field(default_factory=frozenset)
    is_one_of_many: bool = False
    """Whether the listing is of a repository, which then has the steps too."""
    recipe: RecipeId | None = None
    has_requirements: bool = False
    """Whether its requirements.txt is to be installed."""
    backend: str | None = None
    """If the recipe chose it."""
    preparation: Preparation | None = None
    llm: Llm | None = None

    @property
    def fetched(self) -> dict[str, SourceFile]:
        return {path: file for path, file in self.files.items() if isinstance(file, SourceFile)}

    @property
    def written(self) -> dict[str, bytes]:
        return {path: file for path, file in self.files.items() if isinstance(file, bytes)}

    @property
    def directories(self) -> frozenset[str]:
        return self.empty_directories | parents([*self.files, *self.empty_directories])


@dataclass(frozen=True)
class Recipe:
    id: RecipeId
    """What it writes counts towards a model's content hash, so any change needs a new version."""
    sign: str
    """What it looks for, to tell someone whose source has none."""
    lay_out: Callable[[str, Listing, Tools], Layout | None]
    """For the model of this name. None if the listing is not of its kind."""


def require_real_file(path: Path, title: str) -> Path:
    with path.open("rb", buffering=0) as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            cause = f"{title} is a Git LFS pointer, not the file itself."
            raise Error(f"{cause} Run git lfs pull where it came from.")
    return path
