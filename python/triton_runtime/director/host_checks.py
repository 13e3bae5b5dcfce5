"""Whether this host can run what the file describes, and whether it already does."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from triton_runtime.base.errors import Error, Problems, did_you_mean, raise_any
from triton_runtime.base.files import open_lock, try_lock
from triton_runtime.director.config import Config, Instance
from triton_runtime.director.toml_file import KeyPath
from triton_runtime.host import launch, processes, stubs
from triton_runtime.host.gpus import by_name, devices_of
from triton_runtime.host.gpus.read import gpu_reader
from triton_runtime.host.ports import Endpoint
from triton_runtime.settings import Gpus


def hold_lock(config: Config, part: str) -> int:
    """Until this process ends, or closes the descriptor."""
    if not try_lock(descriptor := open_lock(config.state / f"{part}.lock")):
        raise Error(f"the {part} of {config.file} is already running. Stop that one first.")
    return descriptor


def take_over(config: Config, instance: Instance) -> int:
    """Lock it, and end what its last supervisor left. Stubs would keep its ports open."""
    lock, mark = hold_lock(config, f"instance-{instance.name}"), config.mark(instance)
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


def require_ports(config: Config, instances: Iterable[Instance], has_router: bool) -> None:
    """Unlike preflight, this stops no other server: the director shares its host."""
    wanted: dict[KeyPath, Sequence[Endpoint]] = {("listen",): [config.listen]} if has_router else {}
    wanted |= {("instances", one.name, "port"): one.endpoints for one in instances}
    causes = {key: next(filter(None, map(_why_unusable, wanted[key])), None) for key in wanted}
    raise_any(config.source.line_about(key, cause) for key, cause in causes.items() if cause)


def require_gpus(
    config: Config, instances: Iterable[Instance], settings: Gpus, environment: Mapping[str, str]
) -> None:
    if settings.skip or not (using := [instance for instance in instances if instance.gpus]):
        return
    gpus = [gpu for gpu in gpu_reader(settings, environment)() if not gpu.fault]
    problems, present = Problems(), [name for gpu in gpus for name in devices_of(gpu)]
    known = by_name(gpus)
    for instance in using:
        if absent := [name for name in instance.gpus if name not in known]:
            fix = f"Choose from {present}" if present else "Use [] for the CPU"
            cause = f"this host has no working GPU {absent[0]}. {fix}."
            problems.add(config.source.line_about(("instances", instance.name, "gpus"), cause))
    problems.raise_any()


def absent_models(config: Config, offered: Collection[str]) -> Iterator[str]:
    """None is an error: the catalog may grow, and one must not stop the others.

    `offered` are those that the install and the sources are expected to give.
    """
    present = {*config.models(), *offered}
    for profile, placement in config.profiles.items():
        for instance, models in placement.items():
            for model in (model for model in models if model not in present):
                fix = did_you_mean(model, present) or " Add it before loading this profile."
                cause = f"{config.repository} has no model {model}.{fix}"
                yield config.source.line_about(("profiles", profile, instance), cause)
