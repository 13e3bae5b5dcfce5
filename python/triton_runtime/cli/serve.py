"""`triton-serve`, and the supervisor that it may become."""

import gc
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.base.errors import Error, Problems
from triton_runtime.cli.context import Command, StartingCommand, find_store
from triton_runtime.cli.edge import find_installation, warn_of_misspellings
from triton_runtime.cli.preflight import JSON_AND_COMMAND

if TYPE_CHECKING:
    from triton_runtime.serving.start.plan import Request

GROUPS = (
    *(settings.General, settings.ModelChoice, settings.Publishing, settings.Listening),
    *(settings.Access, settings.Server, settings.Starting, settings.Preflight, settings.Gpus),
    *(settings.Engine, settings.Gateway),
)


def resolved_environment() -> Mapping[str, str]:
    """With the env file's variables, which may change any setting."""
    from triton_runtime.models.store.selection import select
    from triton_runtime.serving.start.resolution import read_resolution

    selection = select(settings.load(settings.ModelChoice, os.environ), find_installation())
    is_trusted = settings.load(settings.Starting, os.environ).trusts_env_file
    environment = read_resolution(selection, os.environ, is_trusted)
    warn_of_misspellings({k: v for k, v in environment.items() if k not in os.environ})
    return environment


@click.command("exec", cls=Command, context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
def with_driver(command: tuple[str, ...]) -> None:
    """Run a packaged program, such as trtexec, where it can see the host's NVIDIA driver."""
    from triton_runtime.base import process
    from triton_runtime.host import driver
    from triton_runtime.serving.start.command import server_environment

    installation = find_installation()
    libraries = driver.find_libraries(settings.load(settings.Gpus, os.environ).library_path)
    if not libraries:
        raise Error("this host has no NVIDIA driver. Run this on the one that will serve.")
    search = {"PATH": f"{installation.packages}/bin:{os.environ.get('PATH', os.defpath)}"}
    program = process.find_program(command[0], search, "the program")
    exposed = driver.expose(libraries, installation.cache())
    environment = server_environment(os.environ, None, exposed)
    process.Command([program, *command[1:]], environment).replace_this_process()


def serving_request(
    environment: Mapping[str, str], extra: Sequence[str] = (), is_dry_run: bool = False
) -> "Request":
    from triton_runtime.models.assemble.backends import backends_to_serve
    from triton_runtime.models.store.selection import select
    from triton_runtime.serving.start.plan import Request

    installation = find_installation(environment)
    return Request(
        listening=settings.load(settings.Listening, environment),
        access=settings.load(settings.Access, environment),
        server=settings.load(settings.Server, environment),
        starting=settings.load(settings.Starting, environment),
        preflight=settings.load(settings.Preflight, environment),
        gpus=settings.load(settings.Gpus, environment),
        gateway=settings.load(settings.Gateway, environment),
        installation=installation,
        selection=select(settings.load(settings.ModelChoice, environment), installation),
        backends=backends_to_serve(installation),
        store=find_store(environment).root,
        environment=environment,
        extra=extra,
        is_dry_run=is_dry_run,
    )


def _ourselves() -> list[str]:
    launcher = Path(sys.argv[0]).resolve().with_name("triton-runtime")
    return [str(launcher)] if launcher.is_file() else [sys.executable, "-m", "triton_runtime"]


@click.command("serve", cls=StartingCommand, reads=GROUPS)
@click.option("--dry-run", is_flag=True, help="Print the command line and exit.")
@click.option("--print-cmd", is_flag=True, help="Print the command line to stderr, then run it.")
@click.argument("extra", nargs=-1, type=click.UNPROCESSED, metavar="[-- TRITONSERVER_FLAG...]")
def serve(dry_run: bool, print_cmd: bool, extra: tuple[str, ...]) -> None:
    """Check the resolved repository and the host, and become tritonserver."""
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

    starting = settings.load(settings.Starting, environment)
    preflight = settings.load(settings.Preflight, environment)
    if starting.preflight and preflight.as_json and not dry_run:
        raise Error(JSON_AND_COMMAND)
    request = serving_request(environment, extra, dry_run)
    plan = make_plan(request)
    if starting.log_config:
        log_summary(request, plan)
    if dry_run or print_cmd or (preflight.print_command and not starting.preflight_program):
        click.echo(os.fsencode(str(plan.command)), err=not dry_run)
    if not dry_run:
        start(request, plan, find_store(environment), _ourselves())


@click.command("supervise", cls=Command, hidden=True)
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED)
def supervise(arguments: tuple[str, ...]) -> None:
    """Run a tritonserver command line under supervision. Only `serve` may rely on this."""
    from triton_runtime.host.ports import endpoint_of
    from triton_runtime.serving.supervisor import Supervisor

    listening = settings.load(settings.Listening, os.environ)
    fronting = [*_ourselves(), "gateway", "--", *arguments]
    front = (fronting, endpoint_of(listening, "openai")) if listening.has_gateway else None
    Supervisor(arguments, settings.load(settings.Starting, os.environ), os.environ, front).run()


@click.command("gateway", cls=Command, hidden=True)
@click.argument("arguments", nargs=-1, required=True, type=click.UNPROCESSED)
def gateway(arguments: tuple[str, ...]) -> None:
    """Serve OpenAI's API for the tritonserver with this command line. Only for the supervisor."""
    from triton_runtime.gateway.serving import run
    from triton_runtime.host.invocation import Invocation

    run(
        Invocation(arguments),
        settings.load(settings.Listening, os.environ),
        settings.load(settings.Gateway, os.environ),
        settings.load(settings.ModelChoice, os.environ).model,
    )
