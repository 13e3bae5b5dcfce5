"""`triton-serve`, and the supervisor that it may become."""

import gc
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.base.errors import Problems
from triton_runtime.cli.context import (
    PATH,
    CliCommand,
    StartingCommand,
    find_store,
    say,
)
from triton_runtime.cli.edge import find_installation, load, warn_of_misspellings
from triton_runtime.cli.options import settings_help
from triton_runtime.host.installation import own_command
from triton_runtime.host.ports import UNIX

if TYPE_CHECKING:
    from triton_runtime.deployment import Deployment
    from triton_runtime.server.start.plan import Request

GROUPS = (
    *(settings.General, settings.ModelChoice, settings.Publishing, settings.Listening),
    *(settings.Access, settings.Server, settings.Starting, settings.Preflight, settings.Gpus),
    *(settings.Engine, settings.TextModels, settings.Gateway),
)
MAIN_SETTINGS = settings_help(
    (settings.ModelChoice, "model repository"),
    (settings.Listening, "host http_port grpc_port metrics_port"),
    (settings.Listening, "allow_openai openai_port openai_key openai_key_file"),
    (settings.Listening, "certificate certificate_key"),
    (settings.Server, "control_mode log_verbose"),
    (settings.Starting, "supervise hang_seconds wait"),
)


def resolved_environment() -> Mapping[str, str]:
    """With the env file's variables, which may change any setting."""
    from triton_runtime.models.store.selection import select
    from triton_runtime.server.start.resolution import read_resolution

    selection = select(load(settings.ModelChoice), find_installation())
    is_trusted = load(settings.Starting).trusts_env_file
    environment = read_resolution(selection, os.environ, is_trusted)
    warn_of_misspellings({k: v for k, v in environment.items() if k not in os.environ})
    return environment


@click.command("exec", cls=CliCommand, context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
def with_driver(command: tuple[str, ...]) -> None:
    """Run a packaged program, such as trtexec, where it can see the host's NVIDIA driver."""
    from triton_runtime.server.start.command import with_driver

    prepared = with_driver(command, find_installation(), load(settings.Gpus), os.environ)
    prepared.replace_this_process()


def serving_request(
    environment: Mapping[str, str], extra: Sequence[str] = (), is_dry_run: bool = False
) -> "Request":
    from triton_runtime.models.assemble.backends import backends_for_server, backends_to_serve
    from triton_runtime.models.store.selection import select
    from triton_runtime.server.start.plan import Request

    installation = find_installation(environment)
    return Request(
        listening=load(settings.Listening, environment),
        access=load(settings.Access, environment),
        server=load(settings.Server, environment),
        starting=load(settings.Starting, environment),
        preflight=load(settings.Preflight, environment),
        gpus=load(settings.Gpus, environment),
        gateway=load(settings.Gateway, environment),
        installation=installation,
        selection=select(load(settings.ModelChoice, environment), installation),
        backends=(backends_to_serve if is_dry_run else backends_for_server)(installation),
        store=find_store(environment).root,
        environment=environment,
        extra=extra,
        is_dry_run=is_dry_run,
    )


def ourselves() -> list[str]:
    return own_command(Path(sys.argv[0]).resolve())


@click.command("serve", cls=StartingCommand, reads=GROUPS, epilog=MAIN_SETTINGS)
@click.option("--dry-run", is_flag=True, help="Print the command line and exit.")
@click.option("--print-cmd", is_flag=True, help="Print the command line to stderr, then run it.")
@click.argument("extra", nargs=-1, type=click.UNPROCESSED, metavar="[-- TRITONSERVER_FLAG...]")
def serve(dry_run: bool, print_cmd: bool, extra: tuple[str, ...]) -> None:
    """Check the resolved repository and the host, and run tritonserver under supervision."""
    gc.disable()  # This process is short-lived, and collections slow its imports.
    from triton_runtime.server.start.plan import make_plan
    from triton_runtime.server.start.run import log_summary, start

    problems = Problems()
    environment: Mapping[str, str] = os.environ
    with problems.gather():
        environment = resolved_environment()
    with problems.gather():
        settings.check_all(GROUPS, environment)
    problems.raise_any()

    request = serving_request(environment, extra, dry_run)
    plan, starting = make_plan(request), request.starting
    if starting.log_config:
        log_summary(request, plan)
    if dry_run or print_cmd or (request.preflight.print_command and not starting.preflight_program):
        say(plan.command, err=not dry_run)
    if not dry_run:
        start(request, plan, find_store(environment), ourselves())


def served_deployment(arguments: Sequence[str], state: Path) -> "Deployment":
    """Return the deployment that `serve` has planned, for the processes that it starts."""
    from triton_runtime.deployment.variables import from_variables

    listening, access = load(settings.Listening), load(settings.Access)
    return from_variables(arguments, listening, access, state, is_supervised=True)


@click.command("supervise", cls=CliCommand, hidden=True)
@click.option("--state", type=PATH, required=True)
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED)
def supervise(state: Path, arguments: tuple[str, ...]) -> None:
    """Run a tritonserver command line under supervision. Only `serve` may rely on this."""
    from triton_runtime.base.process import Command
    from triton_runtime.host import private
    from triton_runtime.server.supervisor import Supervisor

    deployment = served_deployment(arguments, state)
    command, gateway = Command(deployment.only_instance.flags, os.environ), []
    if deployment.ports:
        gateway = [*ourselves(), "gateway", "serve", f"--state={state}", "--", *arguments]
    has_sockets = any(
        one.host.startswith(f"{UNIX}{state}") for one in deployment.only_instance.endpoints
    )
    with private.holding(state) if has_sockets else nullcontext():
        Supervisor(deployment, command, load(settings.Starting), gateway).run()
