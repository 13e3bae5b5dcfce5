"""`triton-runtime director`, and those of its commands that take its file."""

import getpass
import os
import sys
from pathlib import Path

import click

from triton_runtime import settings
from triton_runtime.base.errors import Error
from triton_runtime.cli import director_parts
from triton_runtime.cli.context import PATH, CommandGroup, say
from triton_runtime.cli.deployments import hush
from triton_runtime.cli.director_clients import COMMANDS
from triton_runtime.cli.director_parts import (
    checked,
    described_file,
    file_argument,
    reviewed,
    run_director,
)
from triton_runtime.cli.edge import find_installation, load
from triton_runtime.cli.run import greet_user, serve_described


@click.group(
    "director",
    cls=CommandGroup,
    commands=[*COMMANDS, director_parts.instance, director_parts.router],
)
def director() -> None:
    """Serve one repository from several Tritons, behind one URL."""


@director.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(directory: Path) -> None:
    """Write DIR/director.toml for this host's GPUs, and print its path."""
    from triton_runtime.director.scaffold import initialize
    from triton_runtime.host.gpus.read import gpu_reader

    say(initialize(directory, gpu_reader(load(settings.Gpus), os.environ)()))


@director.command()
@file_argument
def check(file: Path) -> None:
    """Check the file and its variables as a start would, and change nothing."""
    checked(described := described_file(file))
    say(f"{described.file} has no fault.")


@director.command()
@file_argument
def run(file: Path) -> None:
    """Run the instances, the router and its dashboard until Ctrl-C."""
    serve_described(described_file(file), greet_user)


@director.command()
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help="Listen on this port. The default is 7990 if that is free.",
)
def demo(port: int | None) -> None:
    """Run two instances with two profiles of the installed models, to see the dashboard."""
    from triton_runtime.director import demo
    from triton_runtime.host import private
    from triton_runtime.host.gpus import devices_of
    from triton_runtime.host.target import find_target
    from triton_runtime.models.assemble.models import assemble_models
    from triton_runtime.repository.reader import read_repository
    from triton_runtime.server.preflight.doctor import Diagnosis

    hush()
    target = find_target(find_installation())
    host = Diagnosis.of_host(load(settings.Gpus), target.homes, os.environ)
    cards = host.cards if any(backend.uses_gpu for backend in host.backends) else ()
    gpus = [device for card in cards if card.index in host.visible for device in devices_of(card)]
    installed = read_repository(assemble_models(find_installation(), load(settings.Engine)), target)
    with private.holding(private.unused_path()) as directory:
        run_director(
            described_file(demo.write(directory, port, installed, gpus)), keeps_release=False
        )


@director.command()
@file_argument
@click.option("--user", help="Run the services as this user. The default is you.")
@click.option("--output", type=PATH, help="Write them here. The default is systemd/ beside FILE.")
def units(file: Path, user: str | None, output: Path | None) -> None:
    """Write systemd units for the instances and the router, and print their paths."""
    from triton_runtime.deployment import Mode
    from triton_runtime.deployment.locations import file_at
    from triton_runtime.director.units import Units
    from triton_runtime.host.units import Starter

    deployment, file = reviewed(described_file(file)).deployment, file_at(file)
    if deployment.mode is not Mode.DIRECTOR:
        raise Error(
            f"{file} has no instances, so it needs only one unit. Use triton-runtime service."
        )
    try:
        user = user or getpass.getuser()
    except (KeyError, OSError):
        raise Error("your user has no name on this host. Choose one with --user.") from None
    described = Units(deployment, file, Starter.of(Path(sys.argv[0])), user, os.environ)
    for path in described.write(output or file.parent / "systemd"):
        say(path)
