"""`triton-runtime`, which has every other command as a subcommand."""

import logging
import os
from contextlib import suppress

import click

from triton_runtime import __version__
from triton_runtime.base.process import on_stop
from triton_runtime.cli.bundle import bundle
from triton_runtime.cli.check import check
from triton_runtime.cli.clients import chat, infer, test
from triton_runtime.cli.context import HELP_FLAGS, Command
from triton_runtime.cli.director import director
from triton_runtime.cli.edge import find_installation, log
from triton_runtime.cli.models import models
from triton_runtime.cli.pin import pin
from triton_runtime.cli.preflight import preflight
from triton_runtime.cli.resolve import resolve_model, setup_backends, setup_models
from triton_runtime.cli.serve import gateway, serve, supervise, with_driver
from triton_runtime.cli.status import status


@click.group(context_settings=HELP_FLAGS)
@click.version_option(__version__, prog_name="triton-runtime")
def main() -> None:
    """Assemble, fetch, check and serve models on NVIDIA Triton.

    Settings are environment variables, listed in docs/settings.md.
    """


for command in (
    bundle,
    chat,
    check,
    director,
    gateway,
    infer,
    models,
    pin,
    preflight,
    resolve_model,
    serve,
    setup_backends,
    setup_models,
    status,
    supervise,
    test,
    with_driver,
):
    main.add_command(command)


@main.command(cls=Command)
@click.argument("shell", type=click.Choice(["bash", "fish", "zsh"]))
def completion(shell: str) -> None:
    """Print a script that completes this command. The Nix package installs it by itself."""
    from click.shell_completion import shell_complete

    shell_complete(main, {}, "triton-runtime", "_TRITON_RUNTIME_COMPLETE", f"{shell}_source")


@main.command("demo", cls=Command)
@click.option("--once", is_flag=True, help="Exit after checking the answers.")
def demo(once: bool) -> None:
    """Serve the installed models on free ports and try them."""
    from triton_runtime.tryout.demo.examples import curl_line, try_model
    from triton_runtime.tryout.demo.server import serving

    on_stop()
    log.info("Starting Triton...")
    if log.level == logging.INFO:
        log.setLevel(logging.WARNING)  # Scratch assembly is of no interest.

    with serving(find_installation(), os.environ) as server:
        version = server.client.call("/v2")["version"]
        click.echo(f"Triton {version} is serving at {server.client.url()}\n")
        curl_lines = []
        for model in server.models:
            trial = try_model(server.client, model)
            click.echo(f"{model.name}: " + "\n  ".join(trial.lines))
            curl_lines.append(curl_line(server.client, model, trial))
        if once:
            return
        with suppress(KeyboardInterrupt):
            click.echo("\nTry:\n  " + "\n  ".join(curl_lines) + "\n\nCtrl-C stops it.")
            raise server.failure(f"Triton stopped with status {server.process.wait()}:")
