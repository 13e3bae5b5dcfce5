"""The command of a Triton whose models the instance pool loads, under `run` or a director."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_runtime import settings
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command
from triton_runtime.deployment import PROTOCOLS, Deployment, InstanceSpec
from triton_runtime.host import driver, stubs
from triton_runtime.host.installation import Installation
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.launch import DIRECTOR_VARIABLE
from triton_runtime.host.ports import UnixEndpoint
from triton_runtime.host.sockets import socket_flags
from triton_runtime.repository.model import Model
from triton_runtime.server.start.command import launch_environment, server_arguments
from triton_runtime.server.start.tuning import tuning_flags


@dataclass(frozen=True)
class ServerSetup:
    """What starting a Triton needs beside the deployment: the install, and the settings."""

    installation: Installation
    backends: Path | None
    server: settings.Server
    starting: settings.Starting
    gpus: settings.Gpus
    environment: Mapping[str, str]


def instance_variables(instance: InstanceSpec) -> dict[str, str]:
    """Return the variables that the instance has of its own, with those that choose its GPUs."""
    if instance.gpus is None:
        return dict(instance.variables)
    visible = ",".join(map(str, instance.gpus))
    # PCI_BUS_ID is the order in which NVML counts.
    return {
        **instance.variables,
        "CUDA_VISIBLE_DEVICES": visible,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


def instance_command(
    deployment: Deployment,
    instance: InstanceSpec,
    setup: ServerSetup,
    known_models: Sequence[Model] | None = None,
) -> Command:
    """Return the command of an empty Triton in explicit mode, which only this host can reach.

    With `known_models`, it is tuned for loading those.
    """
    if setup.backends and not setup.backends.is_dir():
        cause = f"TRITON_BACKEND_DIR is {setup.backends}, which is not a directory."
        raise Error(f"{cause} Correct or unset it.")
    http, grpc, metrics = instance.endpoints
    listening = replace(
        settings.load(settings.Listening, {}),
        http_port=http.port,
        grpc_port=grpc.port,
        metrics_port=metrics.port,
    )
    arguments = server_arguments(
        setup.installation.server(),
        listening,
        replace(setup.server, control_mode="explicit"),
        deployment.served_repository,
        setup.backends,
    )
    given = Invocation([*arguments, *instance.flags])
    arguments += tuning_flags(
        known_models, given, is_supervised=True, expects_more=not deployment.serves_in_place
    )
    arguments += [*instance.flags, *stubs.ticket_flags(given)]
    if isinstance(http, UnixEndpoint):
        arguments += socket_flags(Path(http.path).parent, PROTOCOLS)

    environment = {**setup.environment, **instance_variables(instance)}
    if mark := deployment.mark_of(instance.name):
        environment[DIRECTOR_VARIABLE] = mark
    libraries = driver.find_libraries(setup.gpus.library_path)
    environment = launch_environment(environment, setup.installation, setup.backends, libraries)
    return Command(arguments, environment)
