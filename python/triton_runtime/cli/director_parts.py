"""Starting the processes of a director: the parent of them all, an instance, and the router."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.cli.context import PATH, CliCommand
from triton_runtime.cli.deployments import (
    CHATTY,
    Assembly,
    Described,
    hush,
    load_listening,
    run_options,
)
from triton_runtime.cli.edge import find_installation, load, log, warn_of_misspellings
from triton_runtime.cli.gateway import gateway_setup
from triton_runtime.cli.options import child_options, given_options
from triton_runtime.host.installation import own_command

if TYPE_CHECKING:
    from triton_runtime.deployment.last_good import DeploymentFile

file_argument = click.argument("file", type=PATH)
run_flag = click.option("--for-run", is_flag=True, hidden=True)


def _keep_release() -> None:
    """Mark a part that outlives the instances' restarts, so that `bundle prune` spares its code."""
    from triton_runtime.host.releases import mark_this_process

    mark_this_process(os.environ, find_installation().packages)


def described_file(path: Path, is_for_run: bool = False) -> Described:
    from triton_runtime.deployment.locations import file_at

    return Described(file_at(path), options=given_options(), is_for_run=is_for_run)


def state_of(described: Described) -> Path:
    from triton_runtime.deployment.locations import lasting_state

    assert described.file
    return lasting_state(described.file, find_installation())


def reviewed(described: Described) -> Assembly:
    """Read the file for a person who can correct it, so no earlier one stands in. Fetch nothing."""
    from triton_runtime.director.host_checks import absent_models
    from triton_runtime.server.ledger import Ledger

    deployment = described.read(state_of(described))
    assembly = Assembly(deployment, described.environment(deployment))
    assembly.follow_log_settings()
    own = (deployment.variables, *(one.variables for one in deployment.instances.values()))
    warn_of_misspellings({k: v for given in own for k, v in given.items() if k not in os.environ})
    Ledger.read(deployment)
    for line in absent_models(deployment, assembly.installation):
        log.warning("%s", line)
    return assembly


def checked(described: Described) -> Assembly:
    """Review the file, and hold it against this host too."""
    from triton_runtime.director import host_checks
    from triton_runtime.host.credentials import require_usable

    assembly = reviewed(described)
    deployment, environment = assembly.deployment, assembly.environment
    gpus = load(settings.Gpus, environment)
    host_checks.require_gpus(deployment, deployment.instances.values(), gpus, environment)
    assembly.installation.server()
    require_usable(load_listening(environment))
    return assembly


def run_director(described: Described, keeps_release: bool = True) -> None:
    """Run the instances and the router as our children, until a signal."""
    from triton_runtime.client import gateway_url
    from triton_runtime.director import foreground
    from triton_runtime.server.supervisor.systemd import Systemd

    if keeps_release:
        _keep_release()
    assembly = checked(described)
    deployment, options = assembly.deployment, run_options(assembly.environment)
    if described.is_for_run:
        options.require_guarded(deployment)
    # As it was typed, since a link's target would have neither its neighbours nor its upgrades.
    ourselves = own_command(Path(sys.argv[0]).absolute())
    words = [
        *described.as_arguments(deployment.state),
        *(["--for-run"] if described.is_for_run else []),
    ]

    def command_of(part: str) -> list[str]:
        return [*ourselves, "director", part, *words, str(described.file)]

    url = gateway_url(options.listening, deployment.listen.host, deployment.listen.port)
    foreground.run(deployment, command_of, os.environ, url, Systemd(load(settings.Starting)))


def _current(
    file: Path, state: Path | None, for_run: bool
) -> tuple["DeploymentFile", Assembly, str | None]:
    """Return the file, the parts of its last good deployment, and its fault if it has one now."""
    from triton_runtime.deployment import Mode
    from triton_runtime.deployment.last_good import fault_text

    described = described_file(file, for_run)
    followed = described.deployment_file(state or state_of(described), Mode.DIRECTOR)
    deployment, fault = followed.current()
    assembly = Assembly(deployment, described.environment(deployment))
    assembly.follow_log_settings()
    return followed, assembly, fault_text(fault) if fault else None


@click.command(cls=CliCommand)
@file_argument
@click.argument("name")
@child_options
@run_flag
def instance(file: Path, name: str, state: Path | None, for_run: bool) -> None:
    """Run one instance, as `run` and the units do."""
    from triton_runtime.director import instance

    _, assembly, fault = _current(file, state, for_run)
    if fault:
        log.warning("%s: %s", name, fault)
    own = assembly.deployment.instance(name)
    setup = assembly.server_setup(instance.own_environment(own, assembly.environment))
    hush([one for one in CHATTY if one.startswith("models.")])
    instance.run(assembly.model_set(), own, setup)


@click.command(cls=CliCommand)
@file_argument
@child_options
@run_flag
def router(file: Path, state: Path | None, for_run: bool) -> None:
    """Run the router, as `run` and the units do."""
    _keep_release()  # Before the slow imports, which starting over would repeat.
    from triton_runtime.director import router
    from triton_runtime.host.releases import StartedFrom
    from triton_runtime.server.model_set.repository import showing_user_paths

    followed, assembly, _ = _current(file, state, for_run)
    hush()
    setup = gateway_setup(assembly.environment)
    pool = assembly.pool(followed, setup)
    with showing_user_paths(pool.models.repository):
        router.run(
            pool, setup, StartedFrom.now(assembly.installation.packages), assembly.served().upgrade
        )
