"""The gateway's commands, which only a supervisor runs."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.cli.context import PATH, CommandGroup, find_store, hub_names
from triton_runtime.cli.deployments import Assembly, Described, hush, load_listening
from triton_runtime.cli.edge import find_installation, load
from triton_runtime.cli.options import child_options, given_options
from triton_runtime.cli.serve import served_deployment

if TYPE_CHECKING:
    from triton_runtime.gateway.serving import Setup


def gateway_setup(environment: Mapping[str, str]) -> "Setup":
    from triton_runtime.gateway.listeners import Listeners
    from triton_runtime.gateway.serving import Setup
    from triton_runtime.host.gpus.read import visible_gpu_reader
    from triton_runtime.host.launch import Launch
    from triton_runtime.models.store.digests import Digests
    from triton_runtime.models.store.selection import select
    from triton_runtime.server.live.control_socket import quiet_request_id
    from triton_runtime.server.status.content import ContentHashes

    choice, store = load(settings.ModelChoice, environment), find_store(environment)
    selection, launch = (
        select(choice, find_installation(environment)),
        Launch.marked_in(environment),
    )
    return Setup(
        load_listening(environment),
        load(settings.Gateway, environment),
        load(settings.Access, environment),
        load(settings.Starting, environment),
        hub_names(environment),
        ContentHashes(store, Digests(selection.state_file(".digests.json"))),
        visible_gpu_reader(load(settings.Gpus, environment), environment),
        store.root,
        choice.model,
        Listeners(),
        quiet_request_id(launch.control) if launch and launch.control else None,
    )


@click.group(cls=CommandGroup, hidden=True)
def gateway() -> None:
    """Be the gateway of a supervised Triton."""


@gateway.command("serve", hidden=True)
@click.option("--state", type=PATH, required=True)
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED)
def for_serve(state: Path, arguments: tuple[str, ...]) -> None:
    """Stand in front of the tritonserver that `serve` has given this command line."""
    import uvloop

    from triton_runtime.base.outlet import service_log
    from triton_runtime.gateway.main import serve_triton

    deployment, setup = served_deployment(arguments, state), gateway_setup(os.environ)
    with service_log() as outlet:
        uvloop.run(serve_triton(deployment, setup, outlet))


@gateway.command("run", hidden=True)
@child_options
@click.option("--file", type=PATH)
@click.option("--prefix", type=PATH, required=True)
@click.option("--home", "homes", type=PATH, multiple=True)
@click.argument("sources", nargs=-1)
def for_run(
    state: Path, file: Path | None, prefix: Path, homes: tuple[Path, ...], sources: tuple[str, ...]
) -> None:
    """Stand in front of the Triton of `run`, and own what it loads."""
    import uvloop

    from triton_runtime.base.outlet import service_log
    from triton_runtime.deployment import Mode
    from triton_runtime.gateway.main import serve_pool
    from triton_runtime.host.releases import StartedFrom
    from triton_runtime.server.model_set.repository import showing_user_paths

    described = Described(file, sources, given_options())
    followed = described.deployment_file(state, Mode.RUN) if file else None
    # The file may have edits that nobody has asked to be served.
    deployment = (followed and followed.kept()) or described.read(state)
    environment = described.environment(deployment)
    installation = find_installation(environment).as_it_was(prefix, homes)
    hush()
    setup = gateway_setup(environment)
    pool = Assembly(deployment, environment, installation).pool(followed, setup)
    release = installation.release
    started_from = StartedFrom(str(installation.packages), str(release)) if release else None
    with showing_user_paths(pool.models.repository), service_log() as outlet:
        uvloop.run(serve_pool(pool, setup, outlet, started_from))
