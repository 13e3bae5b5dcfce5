"""Loading an edited model in a Triton of its own, before the real one gets it."""

from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.text import Json
from triton_runtime.deployment import InstanceSpec
from triton_runtime.host.installation import Installation
from triton_runtime.repository.check.trial import ANSWERED, FAILED, Trial
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import read_repository
from triton_runtime.repository.target import Target
from triton_runtime.server.start.pooled import instance_variables
from triton_runtime.tryout.loading import LOADING, completed_config, load_each


@dataclass(frozen=True)
class EditTrial:
    installation: Installation
    target: Target
    environment: Mapping[str, str]
    served: Path
    """The repository that has the last good content."""
    seconds: float

    def _environment_of(self, instance: InstanceSpec) -> dict[str, str]:
        return {**self.environment, **instance_variables(instance)}

    def completed_config(self, model: Model, instance: InstanceSpec) -> Json:
        environment = self._environment_of(instance)
        return completed_config(model, self.installation, environment, self.seconds, instance.flags)

    def _trials(
        self, directory: Path, names: Collection[str], instance: InstanceSpec
    ) -> list[Trial]:
        """Try these models, and the sound ensembles that they are part of."""
        whole = read_repository(directory, self.target)
        touched = set()
        for name in whole.models:
            members = whole.with_steps([name])
            is_sound = not any(member.blockers for member in members)
            if is_sound and any(member.name in names for member in members):
                touched.add(name)
        environment = self._environment_of(instance)
        trying = load_each(
            whole, self.installation, environment, self.seconds, touched, flags=instance.flags
        )
        with closing(trying):
            return list(trying)

    def problems(
        self, edited: Path, names: Collection[str], instance: InstanceSpec
    ) -> dict[str, str]:
        """Return the problem of each model that fails in the repository `edited`.

        Refusing a made-up request is no fault, unless the last good content took it.
        """
        failed = [one for one in self._trials(edited, names, instance) if one.state != ANSWERED]
        loaded = (trial for trial in failed if not trial.detail.startswith(LOADING))
        refusing = [trial.model for trial in loaded if trial.state == FAILED]
        earlier = self._trials(self.served, refusing, instance) if refusing else []
        answered = {trial.model for trial in earlier if trial.state == ANSWERED}
        faults = (
            trial for trial in failed if trial.model in answered or trial.model not in refusing
        )
        return {trial.model: "\n".join(trial.lines()) for trial in faults}
