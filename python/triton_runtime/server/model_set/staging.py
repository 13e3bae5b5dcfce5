"""Checking the newest content of some models, before the served repository gets it."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.files import directories_in, require_plain_name
from triton_runtime.base.text import Json
from triton_runtime.base.walk import with_steps
from triton_runtime.deployment import Mode
from triton_runtime.host import private
from triton_runtime.models.store.shelf import create_generation
from triton_runtime.repository.backends import backend_of
from triton_runtime.repository.model import Model
from triton_runtime.repository.needs import Needs
from triton_runtime.repository.reader import read_repository
from triton_runtime.repository.target import Target
from triton_runtime.server.model_set import Candidate, ModelSet
from triton_runtime.server.model_set.options import with_config
from triton_runtime.server.model_set.repository import STAGING, Published


def needs_of(model: Model) -> Needs:
    return replace(backend_of(model).needs(model), steps=tuple(model.step_names))


def _faults(model: Model) -> list[str]:
    findings = [*model.blockers, *filter(None, [model.stub_hang])]
    return [str(finding) for finding in dict.fromkeys(findings)]


class Staging(ExitStack):
    """Closing it removes its directory. Its methods block."""

    def __init__(self, models: ModelSet) -> None:
        super().__init__()
        self._models = models
        self._root: Path | None = None
        self._read: dict[str, Model] = {}
        self._built: dict[str, Published] = {}
        self.candidates: dict[str, Candidate] = {}
        """The models whose content differs from what last loaded."""
        self.problems: dict[str, str] = {}
        self.members: list[str] = []
        """The models that were asked for, and their steps."""

    @property
    def target(self) -> Target:
        models = self._models
        target = replace(models.gatherer.judge.target, destination=models.repository.directory)
        if models.deployment.mode is Mode.DIRECTOR:
            # Its instances differ in their GPUs, and after an upgrade in their backends.
            return replace(target, has_gpu=None, must_serve=False)
        return target

    @property
    def directory(self) -> Path:
        """A repository that has the candidates."""
        if self._root is None:
            name = f"{STAGING}-{os.urandom(4).hex()}"
            self._root = self.enter_context(private.holding(self._models.deployment.state / name))
            (self._root / "models").mkdir()
        return self._root / "models"

    def _link(self, name: str, target: Path) -> None:
        (self.directory / name).unlink(missing_ok=True)
        (self.directory / name).symlink_to(target)

    def _take(self, names: Collection[str], update: bool) -> None:
        """Note which of these have changed, and link to those. They are copied after the check."""
        models = self._models
        self.problems |= models.refresh(names, update)
        offers = models.offered()
        for name in (offers.keys() & names) - self.problems.keys():
            try:
                if models.deployment.mode is Mode.DIRECTOR:
                    require_plain_name(name, repr(offers[name].entry.place))
                candidate = models.candidate(offer := models.prepared(name, offers))
                if not models.repository.has(name, candidate.fingerprint):
                    trees = self.directory.with_name("trees")
                    self._link(name, create_generation(trees, offer.entry.tree()))
                    self.candidates[name] = candidate
            except (Error, OSError) as error:
                self.problems[name] = "\n".join(describe(error))

    def _read_models(self, names: Iterable[str]) -> None:
        served = self._models.repository.directory
        first = self.directory if self.candidates else served
        self._read = read_repository(first, self.target, list(names), [served]).models

    def _steps_of(self, name: str) -> Sequence[str]:
        return self._read[name].step_names if name in self._read else ()

    def stage(
        self, names: Collection[str], loaded: Collection[str], update: bool, refreshes: bool
    ) -> None:
        """Get and check these models and their steps.

        `loaded` are the ensembles that must still work afterwards. Without `refreshes`, it takes
        the last good content and asks no source.
        """
        seen: set[str] = set()
        self.members = list(names)
        while pending := set(self.members) - seen:
            seen |= pending
            if refreshes:
                self._take(pending, update)
            self._read_models([*names, *loaded] if self.candidates else names)
            self.members = with_steps(names, self._steps_of)
        for name in (name for name in self.members if name not in self.problems):
            if name not in self._read:
                self.problems[name] = f"there is no model {name!r}. Add it, or correct the name."
            elif faults := _faults(self._read[name]):
                self.problems[name] = "\n".join(faults)
        for name in self._read.keys() & loaded:
            if faults := _faults(self._read[name]):
                self.reject(name, "\n".join(faults))

    def reject(self, name: str, problem: str) -> None:
        """Keep the last good content of a model and of its steps, any of which may be at fault."""
        for member in self.candidates.keys() & with_steps([name], self._steps_of):
            self.problems.setdefault(member, problem)

    def problem_of(self, name: str) -> str | None:
        """Return why a model cannot be loaded, which may be the problem of one of its steps."""
        members = with_steps([name], self._steps_of)
        return next((self.problems[one] for one in members if one in self.problems), None)

    def needs(self, names: Iterable[str]) -> dict[str, Needs]:
        """Return the needs of those that can be loaded, each after those of its steps."""
        sound = (name for name in names if not self.problem_of(name))
        return {name: needs_of(self._read[name]) for name in with_steps(sound, self._steps_of)}

    def incomplete(self, names: Iterable[str]) -> list[Model]:
        """Return the candidates among these that leave a part of their config to Triton."""
        models = (self._read[name] for name in names if name in self.candidates)
        return [model for model in models if model.needs_auto_complete and not model.steps]

    def replace_config(self, name: str, config: Json) -> None:
        """Give a candidate this config. Its fingerprint stays that of its source."""
        candidate = self.candidates[name]
        self.candidates[name] = candidate._replace(tree=with_config(candidate.tree, config))

    def built(self, name: str) -> Published:
        """Return a candidate's generation, which the first call makes."""
        if name not in self._built:
            self._built[name] = self._models.build(name, self.candidates[name])
        return self._built[name]

    def as_it_would_be(self) -> Path:
        """Return a whole repository, with the sound candidates in their models' places."""
        repository = self._models.repository
        for name, path in directories_in(repository.directory).items():
            self._link(name, path.resolve())
        for name in self.candidates.keys() - self.problems.keys():
            self._link(name, repository.path_of(name, self.built(name)))
        return self.directory
