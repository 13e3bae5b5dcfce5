"""Whether this host can run what the file describes, and whether it already does."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from triton_runtime.base.errors import Error, Problems, did_you_mean, raise_any
from triton_runtime.base.files import directories_in, open_lock, try_lock
from triton_runtime.deployment import INSTALLED, Deployment, InstanceSpec
from triton_runtime.deployment.toml_file import KeyPath, TomlFile
from triton_runtime.host import launch, processes, stubs
from triton_runtime.host.gpus import by_name, devices_of
from triton_runtime.host.gpus.read import gpu_reader
from triton_runtime.host.installation import Installation
from triton_runtime.host.ports import Endpoint
from triton_runtime.server.model_set.projects import expanded
from triton_runtime.server.model_set.sources import Source
from triton_runtime.settings import Gpus


def _file(deployment: Deployment) -> TomlFile:
    assert deployment.file, "only a file declares instances"
    return deployment.file


def hold_lock(deployment: Deployment, part: str) -> int:
    """Lock a part of the director until this process ends, or closes the descriptor."""
    if not try_lock(descriptor := open_lock(deployment.state / f"{part}.lock")):
        raise Error(
            f"the {part} of {_file(deployment).path} is already running. Stop that one first."
        )
    return descriptor


def take_over(deployment: Deployment, instance: InstanceSpec) -> int:
    """Lock it, and end what its last supervisor left. Stubs would keep its ports open."""
    lock, mark = (
        hold_lock(deployment, f"instance-{instance.name}"),
        deployment.mark_of(instance.name),
    )
    own = (found for found in processes.everyone() if processes.owner(found) == os.geteuid())
    marks = {found: launch.environment_of(found).get(launch.DIRECTOR_VARIABLE) for found in own}
    processes.kill([process for process in marks if marks[process] == mark])
    stubs.remove_regions()
    return lock


def _why_unusable(endpoint: Endpoint) -> str | None:
    try:
        if endpoint.is_free():
            return None
    except Error as error:  # Its advice is for triton-serve.
        return f"{str(error).rpartition('. ')[0]}. Choose another."
    owners = processes.holders({listener.link for listener in endpoint.listeners()})
    owner = processes.label(next(iter(owners))) if owners else "another program"
    return f"{owner} has port {endpoint.port}. Stop that, or choose another port."


def require_ports(
    deployment: Deployment, instances: Iterable[InstanceSpec], has_router: bool
) -> None:
    """Refuse a port that is taken. Unlike preflight, this stops no other server."""
    wanted: dict[KeyPath, Sequence[Endpoint]] = (
        {("listen",): [deployment.listen]} if has_router else {}
    )
    wanted |= {("instances", one.name, "port"): one.endpoints for one in instances}
    causes = {key: next(filter(None, map(_why_unusable, wanted[key])), None) for key in wanted}
    raise_any(_file(deployment).line_about(key, cause) for key, cause in causes.items() if cause)


def require_gpus(
    deployment: Deployment,
    instances: Iterable[InstanceSpec],
    settings: Gpus,
    environment: Mapping[str, str],
) -> None:
    if settings.skip or not (using := [instance for instance in instances if instance.gpus]):
        return
    gpus = [gpu for gpu in gpu_reader(settings, environment)() if not gpu.fault]
    problems, present = Problems(), [name for gpu in gpus for name in devices_of(gpu)]
    known = by_name(gpus)
    for instance in using:
        if absent := [name for name in instance.gpus or () if name not in known]:
            fix = f"Choose from {present}" if present else "Use [] for the CPU"
            cause = f"this host has no working GPU {absent[0]}. {fix}."
            problems.add(_file(deployment).line_about(("instances", instance.name, "gpus"), cause))
    problems.raise_any()


def _expected_models(deployment: Deployment, installation: Installation) -> set[str]:
    """Return the models that the sources seem to have, with nothing fetched or written.

    It raises for a source that is malformed or absent. A remote one may bring other names too.
    """
    file = _file(deployment)
    parents = (*installation.packaged_models, *(root / "models" for root in installation.projects))
    installed = {name for parent in parents for name in directories_in(parent)}
    names = set()
    for spec in deployment.sources:
        if spec == INSTALLED:
            names |= installed
        elif spec.location in installed:
            names.add(spec.name or spec.location)
        else:
            try:
                for one in expanded(Source.of(spec, lambda: installation.assembled_models)):
                    names |= {one.name, *(directories_in(one.path) if one.path else ())}
            except Error as error:
                key = ("models", spec.name or "", "source") if spec.is_table else ("sources",)
                file.fault(key, str(error))
    file.raise_faults()
    return names


def absent_models(deployment: Deployment, installation: Installation) -> Iterator[str]:
    """Yield a warning for each model of a profile that no source seems to have.

    That is no error, since the repository may grow, and one profile must not stop the others.
    """
    present = (
        _expected_models(deployment, installation)
        | directories_in(deployment.served_repository).keys()
    )
    for profile, placement in deployment.profiles.items():
        for instance, models in placement.items():
            for model in (model for model in models if model not in present):
                fix = did_you_mean(model, present) or " Add it before loading this profile."
                cause = f"the deployment has no model {model}.{fix}"
                yield _file(deployment).line_about(("profiles", profile, instance), cause)
