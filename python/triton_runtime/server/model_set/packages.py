"""Choosing the packages with which this host could serve a deployment's models."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from triton_runtime.base.errors import Error, Problems, describe
from triton_runtime.base.manual import page
from triton_runtime.deployment import Mode
from triton_runtime.host.cuda import Driver, why_package_has_no_gpu
from triton_runtime.host.gpus import Gpu
from triton_runtime.repository.backend import Backend, Variant
from triton_runtime.repository.backends import backend_named, backend_of, vllm
from triton_runtime.repository.engines import TORCH
from triton_runtime.repository.model import Model
from triton_runtime.repository.needs import needs_of_instances
from triton_runtime.repository.reader import read_repository
from triton_runtime.server.model_set import ModelSet

log = logging.getLogger(__name__)


class Requirements(NamedTuple):
    """What to install. Only the field for this install's own kind is filled."""

    packages: Sequence[str] = ()
    """For Nix."""
    extras: Sequence[str] = ()
    """For pip."""
    has_own_vllm: bool = False
    """Whether vLLM's backend is among the packages, and the user brings its engine."""


def _read_models(models: ModelSet, update: bool) -> list[Model]:
    """Return the models that the sources offer, and raise where `run` would."""
    deployment, repository = models.deployment, models.repository
    if deployment.mode is Mode.DIRECTOR:  # It starts without the sources that fail.
        for source in deployment.sources:
            try:
                models.fetch(source, update)
            except (Error, OSError) as error:
                log.warning("nothing is set up for %s: %s", source.label, describe(error)[0])
    else:
        models.fetch_all(update)
    offers = models.offered()
    with repository.lock():
        repository.publish({name: models.linked(name, offers[name]) for name in offers})
    target = replace(models.gatherer.judge.target, opens_artifacts=False)
    return list(read_repository(deployment.served_repository, target).models.values())


@dataclass(frozen=True)
class PackageChooser:
    models: ModelSet
    """With an `OutlineGatherer`, and a state directory that nothing else uses."""
    driver: Driver | None
    cards: Sequence[Gpu]
    has_own_vllm: bool
    """Whether TRITON_VLLM_PYTHON is set."""

    @property
    def _is_from_pip(self) -> bool:
        return self.models.gatherer.judge.target.is_from_pip

    def _obstacle(self, backend: Backend, model: Model) -> str | None:
        """Return why no package of ours would let this host serve the model, with the fix."""
        if backend is vllm.BACKEND and not self.has_own_vllm:
            own = "set TRITON_VLLM_PYTHON to a Python that has vLLM"
            if self._is_from_pip:
                cause = "it is a language model, and a pip install comes without vLLM."
                return f"{cause} Use Nix on a host with a GPU, or {own}."
            if reason := why_package_has_no_gpu(TORCH, self.driver, self.cards):
                cause = f"it is a language model, and our vLLM needs a GPU: {reason}"
                return f"{cause} Use another host, or {own} for this one."
        brings_backend = any(model.path.glob("libtriton_*.so")) or any(
            model.path.glob("*/libtriton_*.so")
        )
        if backend.is_stock and not backend.package and not brings_backend:
            cause = f"it needs the {backend.name} backend, which only NVIDIA's image has."
            return f"{cause} Build an install with it, as {page('servers')} says."
        return None

    def _by_backend(self, update: bool) -> dict[str, list[Model]]:
        """Return the models that can be served, and refuse the others if `run` would load them."""
        deployment, problems = self.models.deployment, Problems()
        found = defaultdict[str, list[Model]](list)
        for model in _read_models(self.models, update):
            if not (backend := backend_of(model)).name:
                continue
            if (obstacle := self._obstacle(backend, model)) is None:
                found[backend.name].append(model)
            elif deployment.mode is Mode.RUN and deployment.always_loads(model.name):
                problems.add(f"{model.name}: {obstacle}")
            else:
                log.warning("%s: %s", model.name, obstacle)
        problems.raise_any()
        return found

    def _uses_cuda(self, name: str, variant: Variant, models: Sequence[Model]) -> bool:
        """Return whether to take the CUDA build. If a GPU will go unused, say why."""
        if variant.gpu_engine is None or variant.cuda_package == variant.package:
            return False
        if not (self.cards and any(needs_of_instances(one).gpu_copies for one in models)):
            return False
        if self._is_from_pip:
            reason: str | None = "the pinned pip environments have no CUDA. For that, use Nix."
        else:
            reason = why_package_has_no_gpu(variant.gpu_engine, self.driver, self.cards)
        if reason:
            log.warning("the %s backend will not use the GPU: %s", name, reason)
        return reason is None

    def choose(self, update: bool) -> Requirements:
        """Return what the models need. With `update`, that is for their sources' newest content."""
        packages, extras = set(), set()
        for name, models in self._by_backend(update).items():
            variant = backend_named(name).least_variant(models)
            uses_cuda = self._uses_cuda(name, variant, models)
            packages.add(variant.cuda_package if uses_cuda else variant.package)
            extras.add(variant.extra)
        if self._is_from_pip:
            return Requirements(extras=sorted(extras - {""}))
        has_own_vllm = self.has_own_vllm and vllm.BACKEND.package in packages
        return Requirements(sorted(packages - {""}), has_own_vllm=has_own_vllm)
