"""`triton-runtime init`."""

import shlex
from pathlib import Path

import click

from triton_runtime.cli.context import PATH, CliCommand, say
from triton_runtime.cli.edge import find_installation, log


@click.command(cls=CliCommand)
@click.argument("directory", type=PATH, metavar="DIR")
@click.option(
    "--from",
    "flake",
    metavar="FLAKE",
    help="Its flake gets triton-runtime from here, not from the source of this install.",
)
def init(directory: Path, flake: str | None) -> None:
    """Write a project with a Python model, a Hub model, a flake and a Flox manifest."""
    from triton_runtime.shipping import template

    flake = flake or template.own_flake(find_installation())
    template.create(directory, flake)
    say(directory)
    if flake is None:
        log.warning("this install has no source. To build, put its address in flake.nix.")
    log.info("To serve it: triton-runtime run --watch %s", shlex.quote(str(directory)))
    log.info("Its README.md has the rest.")
