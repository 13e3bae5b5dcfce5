"""What the settings ask for, with the defaults that every command must agree on."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.host.installation import Installation
from triton_runtime.models.store import envfile
from triton_runtime.models.store.models import ModelStore
from triton_runtime.settings import ModelChoice, Publishing

DEFAULT_MODEL = "phi3_5_mini_instruct_awq"


@dataclass(frozen=True)
class Selection:
    repository: Path
    model: str | None
    """None selects every model in the repository."""
    env_file: Path
    _default_env_file: Path

    def state_file(self, suffix: str) -> Path:
        return self._default_env_file.with_suffix(suffix)

    def existing_env_file(self) -> Path | None:
        """Other resolvers have left the hash out of the name."""
        unhashed = self.env_file.with_name(re.sub(r"\.\w+\.env$", ".env", self.env_file.name))
        is_default = self.env_file == self._default_env_file
        choices = (self.env_file, unhashed) if is_default else (self.env_file,)
        return next(filter(Path.exists, choices), None)


def _repository(choice: ModelChoice, installation: Installation) -> tuple[str, Path]:
    """As typed, and as a path."""
    typed = choice.repository or str(installation.assembled_models)
    return typed, Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111


def select(choice: ModelChoice, installation: Installation) -> Selection:
    typed_repository, repository = _repository(choice, installation)
    model = choice.model
    if model is None and any(
        (parent / DEFAULT_MODEL).is_dir() for parent in (*installation.packaged_models, repository)
    ):
        model = DEFAULT_MODEL

    identity = choice.model_id or "/".join(filter(None, (choice.organization, model or "all")))
    state = choice.state_directory or (choice.env_file and choice.env_file.parent)
    name = envfile.file_name(identity, typed_repository, model or "")
    default = (state or installation.cache("triton-resolve")) / name
    return Selection(repository, model, choice.env_file or default, default)


def open_store(choice: ModelChoice, installation: Installation, settings: Publishing) -> ModelStore:
    """It is not in a cache: caches get deleted, and a dangling link stops Triton."""
    typed, repository = _repository(choice, installation)
    if "://" in typed:
        raise Error(f"TRITON_MODEL_REPOSITORY is {typed}. Use a local directory.")
    if repository.exists() and not repository.is_dir():
        raise Error(f"TRITON_MODEL_REPOSITORY is {repository}. Use a directory.")
    return ModelStore(choice.state_directory or installation.data, repository, settings)
