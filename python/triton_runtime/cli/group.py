"""`triton-runtime`, which has every other command as a subcommand."""

import click

from triton_runtime import __version__
from triton_runtime.base.manual import page
from triton_runtime.cli import activation
from triton_runtime.cli.bundle import bundle
from triton_runtime.cli.check import check
from triton_runtime.cli.clients import chat, infer, test
from triton_runtime.cli.context import CommandGroup, setup_command
from triton_runtime.cli.control import load_model, reload, status, unload_model
from triton_runtime.cli.director import director
from triton_runtime.cli.doctor import doctor
from triton_runtime.cli.gateway import gateway
from triton_runtime.cli.init import init
from triton_runtime.cli.manual import manual
from triton_runtime.cli.models import models
from triton_runtime.cli.packages_for_run import packages_for_run
from triton_runtime.cli.pin import pin
from triton_runtime.cli.preflight import preflight
from triton_runtime.cli.resolve import resolve_model
from triton_runtime.cli.run import demo, run
from triton_runtime.cli.serve import serve, supervise, with_driver
from triton_runtime.cli.service import service

EPILOG = f"\b\nSettings are environment variables, which this page lists:\n{page('settings')}"


@click.group(cls=CommandGroup, epilog=EPILOG)
@click.version_option(__version__, prog_name="triton-runtime")
def main() -> None:
    """Assemble, fetch, check and serve models on NVIDIA Triton."""


for command in (
    *(bundle, chat, check, director, gateway, infer, models, pin, preflight, resolve_model),
    *(demo, doctor, init, manual, run, serve, service, status, supervise, test, with_driver),
    *(load_model, packages_for_run, reload, unload_model),
    *map(setup_command, (activation.backends, activation.models)),
):
    main.add_command(command)


@main.command()
@click.argument("shell", type=click.Choice(["bash", "fish", "zsh"]))
def completion(shell: str) -> None:
    """Print a script that completes this command. The Nix package installs it by itself."""
    from click.shell_completion import shell_complete

    shell_complete(main, {}, "triton-runtime", "_TRITON_RUNTIME_COMPLETE", f"{shell}_source")
