"""What the repositories hold: each model's task and content hash, loaded or not."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from triton_runtime.base.files import directories_in, stamp
from triton_runtime.base.tasks import EMBEDDING, GENERATION
from triton_runtime.gateway.catalog import Served
from triton_runtime.repository.backends import label, vllm
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import read_repository
from triton_runtime.repository.target import NEWEST, Target
from triton_runtime.server.status.content import ContentHashes


class Listed(NamedTuple):
    task: str | None = None
    sha256: str | None = None


class _Outline(NamedTuple):
    stamps: list[str]
    task: str | None
    steps: Sequence[str]


def _task(model: Model) -> str | None:
    """Until a vLLM model is loaded, its config has no tensors to tell by."""
    if not model.config:
        return None
    if label(model) == "vllm":
        return EMBEDDING if vllm.pools(model.path) else GENERATION
    return Served(model.name, model.config).task


def _stamps(home: Path) -> list[str]:
    return [stamp(path.stat()) for path in (home, home / "config.pbtxt") if path.exists()]


class Roster:
    def __init__(self, repositories: Sequence[Path], hashes: ContentHashes) -> None:
        self._repositories, self._hashes = repositories, hashes
        self._outlines: dict[str, _Outline] = {}

    def _outline(self, homes: dict[str, Path]) -> None:
        """A config is parsed only when it has changed."""
        stamps = {name: _stamps(home) for name, home in homes.items()}
        known = {n: one for n, one in self._outlines.items() if one.stamps == stamps.get(n)}
        if changed := stamps.keys() - known.keys():
            first, *others = filter(Path.is_dir, self._repositories)
            found = read_repository(first, Target(NEWEST, opens_artifacts=False), changed, others)
            for name in changed & found.models.keys():
                model = found.models[name]
                known[name] = _Outline(stamps[name], _task(model), model.step_names)
        self._outlines = known

    def read(self) -> dict[str, Listed]:
        """This may block."""
        roots = reversed(self._repositories)
        self._outline({name: home for root in roots for name, home in directories_in(root).items()})
        outlines, contents = self._outlines, self._hashes.in_repositories(self._repositories)

        def steps_of(name: str) -> Sequence[str]:
            return outlines[name].steps if name in outlines else ()

        return {n: Listed(one.task, contents.stored(n, steps_of)) for n, one in outlines.items()}
