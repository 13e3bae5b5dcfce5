"""`triton-runtime director`."""

import getpass
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.cli.context import (
    PATH,
    CommandGroup,
    director_client,
    json_flag,
    say,
    show,
)
from triton_runtime.cli.edge import find_installation, follow, load, warn_of_misspellings
from triton_runtime.cli.serve import GROUPS, gateway_setup, serving_request
from triton_runtime.host.installation import own_command

if TYPE_CHECKING:
    from triton_runtime.director.config import Config

file_argument = click.argument("file", type=PATH)


def _ourselves() -> list[str]:
    """As it was typed: a link's target would have neither its neighbours nor its upgrades."""
    return own_command(Path(sys.argv[0]).absolute())


def _read(file: Path, reviews: bool = False) -> tuple["Config", dict[str, str]]:
    """With the environment that its processes get."""
    from triton_runtime.director.config import read_config
    from triton_runtime.director.host_checks import review

    config = read_config(file)
    environment = {**os.environ, **config.defaults()}
    settings.check_all(GROUPS, environment)
    follow(load(settings.General, environment))
    if reviews:
        warn_of_misspellings({k: v for k, v in environment.items() if k not in os.environ})
        review(config)
    return config, environment


@click.group("director", cls=CommandGroup)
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
def run(file: Path) -> None:
    """Run the instances and the router until Ctrl-C."""
    from triton_runtime.client import gateway_url
    from triton_runtime.director import foreground, host_checks
    from triton_runtime.host.credentials import require_usable

    config, environment = _read(file, reviews=True)
    gpus = load(settings.Gpus, environment)
    host_checks.require_gpus(config, config.instances.values(), gpus, environment)
    find_installation(environment).server()
    require_usable(listening := load(settings.Listening, environment))
    url = gateway_url(listening, config.listen.host, config.listen.port)
    foreground.run(config, _ourselves(), os.environ, url)


@director.command()
@file_argument
@click.option("--user", help="Who runs the services. Without it, you.")
@click.option("--output", type=PATH, help="Without it, systemd/ beside FILE.")
def units(file: Path, user: str | None, output: Path | None) -> None:
    """Write systemd units for the instances and the router, and print their paths."""
    from triton_runtime.director.units import Units
    from triton_runtime.host.units import Starter

    config, _ = _read(file, reviews=True)
    described = Units(config, Starter.of(Path(sys.argv[0])), user or getpass.getuser(), os.environ)
    for path in described.write(output or config.file.parent / "systemd"):
        say(path)


@director.command()
@file_argument
@click.argument("name")
def instance(file: Path, name: str) -> None:
    """Run one instance, as `run` and the units do."""
    from triton_runtime.director import instance

    config, environment = _read(file)
    own = config.instance(name)
    environment = instance.serving_environment(config, own, environment)
    instance.run(config, own, serving_request(environment, instance.flags(own)))


@director.command()
@file_argument
def router(file: Path) -> None:
    """Run the router, as `run` and the units do."""
    from triton_runtime.director.router import Router
    from triton_runtime.host.gpus.read import gpu_reader
    from triton_runtime.host.target import remembering

    config, environment = _read(file)
    Router(
        config,
        remembering(find_installation(environment)),
        gpu_reader(load(settings.Gpus, environment), environment),
        gateway_setup({**environment, "TRITON_MODEL_REPOSITORY": str(config.repository)}),
    ).run()


def _change(action: str, profile: str, as_json: bool, **parameters: object) -> None:
    from triton_runtime.director.remote import change

    ending = change(director_client(), action, profile, parameters)
    show(as_json, ending, f"{profile} is {action}ed")


@director.command("load")
@click.argument("profile")
@click.option("--skip-memory-check", is_flag=True, help="For weights that shrink as they load.")
@json_flag
def load_profile(profile: str, skip_memory_check: bool, as_json: bool) -> None:
    """Load a profile's models, and return when all of them can answer."""
    from triton_runtime.director.remote import verify

    if repository := load(settings.Director).repository:
        verify(director_client(), profile, repository)
    _change("load", profile, as_json, check_memory=not skip_memory_check)


@director.command()
@click.argument("profile")
@json_flag
def unload(profile: str, as_json: bool) -> None:
    """Unload those of a profile's models that nothing else needs, and return when they are gone."""
    _change("unload", profile, as_json)


@director.command()
@json_flag
def status(as_json: bool) -> None:
    """Show the instances and their models. Exits 1 unless all of them can answer."""
    from triton_runtime.director.remote import status_lines

    found = director_client().call("/director/status")
    show(as_json, found, "\n".join(status_lines(found)))
    sys.exit(not found["healthy"])
