"""Whether a model may be served: Triton's rules, then the user's own conditions."""

import logging
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command, find_shell
from triton_runtime.models.store.digests import Digests
from triton_runtime.models.store.manifest import Manifest, manifests_of
from triton_runtime.repository.backend import Uninspectable
from triton_runtime.repository.backends import BACKENDS, backend_of, label
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import Repository, read_repository
from triton_runtime.repository.target import Target
from triton_runtime.settings import Validation

log = logging.getLogger(__name__)

PROBE_OUTPUT_BYTES = 4096


@dataclass(frozen=True)
class Accepted:
    model: Model
    manifests: dict[str, Manifest]
    """Its own and its steps'."""

    @property
    def sha256(self) -> str:
        return self.manifests[self.model.name].sha256


@dataclass(frozen=True)
class Judge:
    settings: Validation
    target: Target
    environment: Mapping[str, str]
    """For the probe, and for pip."""

    def __post_init__(self) -> None:
        labels = [backend.label for backend in BACKENDS]
        if (wanted := self.settings.backend) not in (None, *labels):
            raise Error(f"TRITON_MODEL_BACKEND is {wanted!r}. Use one of {', '.join(labels)}.")

    def _cannot_check(self, reason: str) -> None:
        if self.settings.is_strict:
            raise Error(f"{reason} Unset TRITON_STRICT_DEEP_VALIDATION to accept it unchecked.")
        log.warning("%s It is accepted unchecked.", reason)

    def read(self, path: Path, name: str | None, destination: Path | None = None) -> Repository:
        """The named model or all of them. Faults that `triton-serve` can hide don't count."""
        is_deep, names = self.settings.is_deep, [name] if name else None
        target = replace(self.target, opens_artifacts=is_deep, destination=destination)
        try:
            repository = read_repository(path, target, names)
        except ImportError as error:
            if not (error.name or "").startswith("onnx"):
                raise
            self._cannot_check(f"{path / (name or '')} needs the onnx package, which is missing.")
            repository = read_repository(path, replace(target, opens_artifacts=False), names)
        models = [model for model in repository.models.values() if not model.is_clutter]
        if faults := repository.own_findings + [f for model in models for f in model.blockers]:
            raise Error("\n".join(map(str, dict.fromkeys(faults))))
        for finding in (f for model in models for f in model.findings if f.path in model.artifacts):
            log.warning("%s", finding)
        for model in models:
            for file in model.artifacts:
                try:
                    backend_of(model).inspect(file)
                except Uninspectable as reason:
                    self._cannot_check(str(reason))
        return repository

    def probe(self, model: Model) -> None:
        if self.settings.probe is None:
            return
        variables = {
            "TRITON_VALIDATE_MODEL_DIR": str(model.path.resolve()),
            "TRITON_VALIDATE_MODEL": model.name,
            "TRITON_VALIDATE_BACKEND": label(model),
        }
        shell = find_shell(self.environment)
        command = Command([shell, "-c", self.settings.probe], {**self.environment, **variables})
        with tempfile.TemporaryFile() as output:
            with command.running(output) as child:
                status = child.wait()
            output.seek(max(output.seek(0, os.SEEK_END) - PROBE_OUTPUT_BYTES, 0))
            said = output.read().decode(errors="replace").strip()
        summary = f"TRITON_MODEL_LOADABILITY_CHECK failed for {model.name} with status {status}"
        if status and self.settings.probe_is_strict:
            raise Error(f"{summary}: {said or 'no output'}")
        if status:
            log.warning("%s: %s", summary, said or "no output")

    def accept(
        self, path: Path, name: str, digests: Digests, destination: Path | None = None
    ) -> Accepted:
        repository = self.read(path, name, destination)
        model, wanted = repository.models[name], self.settings
        if wanted.backend not in (None, label(model)):
            raise Error(
                f"{model.path} is for the {label(model)} backend, "
                f"but TRITON_MODEL_BACKEND is {wanted.backend}. Change or unset it."
            )
        manifests = manifests_of(
            name, path.joinpath, lambda one: repository.models[one].step_names, digests.of
        )
        accepted = Accepted(model, manifests)
        if wanted.sha256 not in (None, accepted.sha256):
            raise Error(
                f"{model.path} has the content hash {accepted.sha256}, but TRITON_MODEL_SHA256 is "
                f"{wanted.sha256}. Check the source and its revision, or update the variable."
            )
        # Only now, since a probe may run the model's code.
        self.probe(model)
        return accepted
