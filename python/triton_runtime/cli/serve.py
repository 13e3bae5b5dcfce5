"""`triton-serve`, the supervisor that it may become, and `status`, which asks how they are."""

import gc
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.base.errors import Error, Problems
from triton_runtime.cli.context import (
    CliCommand,
    StartingCommand,
    find_store,
    hub_names,
    json_flag,
    say,
    show,
)
from triton_runtime.cli.edge import find_installation, load, warn_of_misspellings
from triton_runtime.cli.options import settings_help
from triton_runtime.host.installation import own_command

if TYPE_CHECKING:
    from triton_runtime.gateway.serving import Setup
    from triton_runtime.serving.start.plan import Request

QUIET_ID = "_TRITON_QUIET_REQUEST_ID"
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
STATUS_GROUPS = (settings.ModelChoice, settings.Listening, settings.Access, settings.Server)


def resolved_environment() -> Mapping[str, str]:
    """With the env file's variables, which may change any setting."""
    from triton_runtime.models.store.selection import select
    from triton_runtime.serving.start.resolution import read_resolution

    selection = select(load(settings.ModelChoice), find_installation())
    is_trusted = load(settings.Starting).trusts_env_file
    environment = read_resolution(selection, os.environ, is_trusted)
    warn_of_misspellings({k: v for k, v in environment.items() if k not in os.environ})
    return environment


@click.command("exec", cls=CliCommand, context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
def with_driver(command: tuple[str, ...]) -> None:
    """Run a packaged program, such as trtexec, where it can see the host's NVIDIA driver."""
    from triton_runtime.serving.start.command import with_driver

    prepared = with_driver(command, find_installation(), load(settings.Gpus), os.environ)
    prepared.replace_this_process()


def serving_request(
    environment: Mapping[str, str], extra: Sequence[str] = (), is_dry_run: bool = False
) -> "Request":
    from triton_runtime.models.assemble.backends import backends_for_server, backends_to_serve
    from triton_runtime.models.store.selection import select
    from triton_runtime.serving.start.plan import Request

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
    from triton_runtime.serving.start.plan import make_plan
    from triton_runtime.serving.start.run import log_summary, start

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


@click.command("supervise", cls=CliCommand, hidden=True)
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED)
def supervise(arguments: tuple[str, ...]) -> None:
    """Run a tritonserver command line under supervision. Only `serve` may rely on this."""
    from triton_runtime.serving.supervisor import Supervisor

    front = [*ourselves(), "gateway", "--", *arguments]
    Supervisor(arguments, load(settings.Starting), os.environ, front).run()


def gateway_setup(environment: Mapping[str, str]) -> "Setup":
    from triton_runtime.gateway.serving import Setup
    from triton_runtime.host.gpus.read import visible_gpu_reader
    from triton_runtime.models.store.digests import Digests
    from triton_runtime.models.store.selection import select
    from triton_runtime.serving.status.content import ContentHashes

    selection = select(load(settings.ModelChoice, environment), find_installation(environment))
    return Setup(
        load(settings.Listening, environment),
        load(settings.Gateway, environment),
        load(settings.Access, environment),
        load(settings.Starting, environment),
        hub_names(environment),
        ContentHashes(find_store(environment), Digests(selection.state_file(".digests.json"))),
        visible_gpu_reader(load(settings.Gpus, environment), environment),
        environment.get(QUIET_ID),
    )


@click.command("gateway", cls=CliCommand, hidden=True)
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED)
def gateway(arguments: tuple[str, ...]) -> None:
    """Be the front of the tritonserver with this command line. Only for the supervisor."""
    import uvloop

    from triton_runtime.base.outlet import service_log
    from triton_runtime.gateway.single import serve
    from triton_runtime.host.invocation import Invocation
    from triton_runtime.host.sockets import Sockets

    setup, sockets = gateway_setup(os.environ), Sockets.marked_in(os.environ)
    store, chosen = find_store().root, load(settings.ModelChoice).model
    with service_log() as outlet:
        uvloop.run(serve(setup, outlet, Invocation(arguments), sockets, store, chosen))


@click.command("status", cls=CliCommand, reads=STATUS_GROUPS)
@json_flag
@click.option("--live", is_flag=True, help="Exit 1 only if no server is up or starting.")
def status(as_json: bool, live: bool) -> None:
    """Show the server and its models. Exits 1 unless every expected model can answer."""
    from triton_runtime.models.store.selection import select
    from triton_runtime.serving.status import Inquiry
    from triton_runtime.serving.status.report import as_fields, as_text

    environment: Mapping[str, str] = os.environ
    with suppress(Error):  # A server that was started by hand has no env file.
        environment = resolved_environment()
    settings.check_all(STATUS_GROUPS, environment)
    found = Inquiry(
        load(settings.Listening, environment),
        load(settings.Access, environment),
        load(settings.Server, environment),
        select(load(settings.ModelChoice, environment), find_installation(environment)),
        find_store(environment),
    ).run()
    show(as_json, as_fields(found), as_text(found))
    if not (found.is_alive if live else found.is_healthy):
        sys.exit(1)
