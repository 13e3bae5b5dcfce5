"""`triton-runtime director`."""

import getpass
import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.cli.context import HELP_FLAGS, Command, director_client, json_flag
from triton_runtime.cli.edge import find_installation, log, warn_of_misspellings
from triton_runtime.cli.serve import GROUPS, serving_request

if TYPE_CHECKING:
    from triton_runtime.director.config import Config, Instance
    from triton_runtime.host.gpus import Gpu

file_argument = click.argument("file", type=click.Path(path_type=Path))


def _ourselves() -> list[str]:
    """As it was typed: a link's target would have neither its neighbours nor its upgrades."""
    launcher = Path(sys.argv[0]).absolute()
    is_launcher = launcher.name == "triton-runtime"
    return [str(launcher)] if is_launcher else [sys.executable, "-m", "triton_runtime"]


def _gpu_reader(environment: Mapping[str, str]) -> Callable[[], Sequence["Gpu"]]:
    from triton_runtime.host import driver
    from triton_runtime.host.gpus.read import gpus_or_none

    libraries = driver.find_libraries(settings.load(settings.Gpus, environment).library_path)
    return partial(gpus_or_none, libraries, environment)


def _read(file: Path) -> tuple["Config", dict[str, str]]:
    """With the environment that its processes get."""
    from triton_runtime.director.config import read_config
    from triton_runtime.director.instance import with_defaults

    config = read_config(file)
    environment = with_defaults(config, os.environ)
    settings.check_all(GROUPS, environment)
    return config, environment


def _require_gpus(
    config: "Config", instances: Iterable["Instance"], environment: Mapping[str, str]
) -> None:
    from triton_runtime.director.host_checks import require_gpus

    using = [instance for instance in instances if instance.gpus]
    if using and not settings.load(settings.Gpus, environment).skip:
        require_gpus(config, using, _gpu_reader(environment)())


def _review(file: Path) -> tuple["Config", dict[str, str]]:
    from triton_runtime.director.host_checks import warn_of_absent_models
    from triton_runtime.director.ledger import Ledger

    config, environment = _read(file)
    warn_of_misspellings({k: v for k, v in environment.items() if k not in os.environ})
    warn_of_absent_models(config)
    Ledger.read(config)
    return config, environment


@click.group("director", context_settings=HELP_FLAGS)
def director() -> None:
    """Serve one repository from several Tritons, behind one URL."""


@director.command(cls=Command)
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(directory: Path) -> None:
    """Write DIR/director.toml for this host's GPUs, and print its path."""
    from triton_runtime.director.scaffold import initialize

    click.echo(os.fsencode(initialize(directory, _gpu_reader(os.environ)())))


@director.command(cls=Command)
@file_argument
def run(file: Path) -> None:
    """Run the instances and the router until Ctrl-C."""
    from triton_runtime.director import foreground

    config, environment = _review(file)
    _require_gpus(config, config.instances.values(), environment)
    find_installation(environment).server()
    foreground.run(
        config, _ourselves(), {k: v for k, v in os.environ.items() if k != "NOTIFY_SOCKET"}
    )


@director.command(cls=Command)
@file_argument
@click.option("--user", help="Who runs the services. Without it, you.")
@click.option("--output", type=click.Path(path_type=Path), help="Without it, systemd/ beside FILE.")
def units(file: Path, user: str | None, output: Path | None) -> None:
    """Write systemd units for the instances and the router, and print their paths."""
    from triton_runtime.director.units import Units

    config, _ = _review(file)
    if (user := user or getpass.getuser()) == "root":
        log.warning("the services would run as root. Choose another user with --user.")
    for path in Units(config, _ourselves(), user, os.environ).write(
        output or config.file.parent / "systemd"
    ):
        click.echo(os.fsencode(path))


@director.command(cls=Command)
@file_argument
@click.argument("name")
def instance(file: Path, name: str) -> None:
    """Run one instance, as `run` and the units do."""
    from triton_runtime.director import host_checks
    from triton_runtime.director.instance import divert_output, environment_for
    from triton_runtime.director.ledger import wanted_on
    from triton_runtime.serving.start.plan import make_plan
    from triton_runtime.serving.supervisor import Supervisor

    config, environment = _read(file)
    own = config.instance(name)
    host_checks.take_over(config, own)
    host_checks.require_ports(config, [own], has_router=False)
    _require_gpus(config, [own], environment)
    request = serving_request(environment_for(config, own, environment))
    command = make_plan(request).command
    divert_output(config, own)
    arguments, wanted = list(map(str, command.arguments)), partial(wanted_on, config, name)
    Supervisor(arguments, request.starting, command.environment or {}, wanted=wanted).run()


@director.command(cls=Command)
@file_argument
def router(file: Path) -> None:
    """Run the router, as `run` and the units do."""
    from triton_runtime.director import host_checks
    from triton_runtime.director.ledger import Ledger
    from triton_runtime.director.router import Router
    from triton_runtime.host import admin_key
    from triton_runtime.host.target import remembering

    config, environment = _read(file)
    host_checks.hold_lock(config, "router")
    host_checks.require_ports(config, [], has_router=True)
    access = settings.load(settings.Access, environment)
    key = access.key
    if not key and (access.key_file or not config.listen.address.is_loopback):
        key_file = admin_key.key_file(access, config.state)
        log.info("the control routes need the header %s, from %s", admin_key.HEADER, key_file)
        key = admin_key.read_or_create(key_file)
    Router(
        config,
        Ledger.read(config),
        replace(remembering(find_installation(environment)), has_gpu=None),
        _gpu_reader(environment),
        settings.load(settings.Gateway, environment),
        key,
        settings.load(settings.Listening, environment).openai_key,
        settings.load(settings.Starting, environment).notify_socket,
    ).run()


def _change(action: str, profile: str, as_json: bool, **parameters: object) -> None:
    from triton_runtime.director.remote import change

    ending = change(director_client(), action, profile, parameters)
    click.echo(json.dumps(ending, indent=2) if as_json else f"{profile} is {action}ed")


@director.command(cls=Command)
@click.argument("profile")
@click.option("--skip-memory-check", is_flag=True, help="For weights that shrink as they load.")
@json_flag
def load(profile: str, skip_memory_check: bool, as_json: bool) -> None:
    """Load a profile's models, and return when all of them can answer."""
    from triton_runtime.director.remote import verify

    if repository := settings.load(settings.Director, os.environ).repository:
        verify(director_client(), profile, repository)
    _change("load", profile, as_json, check_memory=not skip_memory_check)


@director.command(cls=Command)
@click.argument("profile")
@json_flag
def unload(profile: str, as_json: bool) -> None:
    """Unload those of a profile's models that nothing else needs, and return when they are gone."""
    _change("unload", profile, as_json)


@director.command(cls=Command)
@json_flag
def status(as_json: bool) -> None:
    """Show the instances and their models. Exits 1 unless all of them can answer."""
    from triton_runtime.director.remote import status_lines

    found = director_client().call("/director/status")
    click.echo(json.dumps(found, indent=2) if as_json else "\n".join(status_lines(found)))
    sys.exit(not found["healthy"])
