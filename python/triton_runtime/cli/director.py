"""`triton-runtime director`, and those of its commands that take its file."""

import getpass
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.base.errors import Error
from triton_runtime.base.files import directories_in
from triton_runtime.cli.context import (
    PATH,
    CommandGroup,
    say,
)
from triton_runtime.cli.director_clients import COMMANDS
from triton_runtime.cli.edge import find_installation, follow, load, log, warn_of_misspellings
from triton_runtime.cli.run import find_gatherer, find_sources, hush, served_models
from triton_runtime.cli.serve import GROUPS, gateway_setup, serving_request
from triton_runtime.host.installation import own_command

if TYPE_CHECKING:
    from triton_runtime.director.config import Config
    from triton_runtime.director.last_good import DirectorFile
    from triton_runtime.models.assemble.models import ServedModels
    from triton_runtime.running.sources import Offered

file_argument = click.argument("file", type=PATH)


def _ourselves() -> list[str]:
    """As it was typed: a link's target would have neither its neighbours nor its upgrades."""
    return own_command(Path(sys.argv[0]).absolute())


def _keep_release() -> None:
    """For a part that outlives the instances' restarts, so that `bundle prune` spares its code."""
    from triton_runtime.host.releases import mark_this_process

    mark_this_process(os.environ, find_installation().packages)


def _file(path: Path) -> "DirectorFile":
    from triton_runtime.director.config import file_at
    from triton_runtime.director.instance import note_faults
    from triton_runtime.director.last_good import DirectorFile

    def require_sound(config: "Config") -> None:
        environment = {**os.environ, **config.variables}

        def check_settings(more: Mapping[str, str]) -> None:
            settings.check_all(GROUPS, {**environment, **more})

        check_settings({})
        for one in config.instances.values():
            note_faults(config, one, find_installation(environment).server, check_settings)
        config.source.raise_faults()

    return DirectorFile(file_at(path), require_sound)


def _entered(config: "Config") -> dict[str, str]:
    """The environment that its processes get. Our log follows it from here on."""
    follow(load(settings.General, environment := {**os.environ, **config.variables}))
    return environment


def _for_sources(environment: Mapping[str, str]) -> dict[str, str]:
    """Without what would choose other models than the file does."""
    chosen = ("TRITON_MODEL", "TRITON_MODEL_REPOSITORY", "TRITON_RUN_INSTALLED")
    return {**environment, **dict.fromkeys(chosen, "")}


def _installed(environment: Mapping[str, str]) -> Path:
    from triton_runtime.models.assemble.models import assemble_models

    hush()
    return assemble_models(find_installation(environment), load(settings.Engine, environment))


def _reviewed(path: Path) -> tuple["Config", dict[str, str]]:
    """For a person who is there to correct it, so no earlier file stands in. Nothing is fetched."""
    from triton_runtime.director.host_checks import absent_models
    from triton_runtime.director.ledger import Holdings
    from triton_runtime.director.sources import expected_models

    environment = _entered(config := _file(path).read())
    own = (config.variables, *(one.variables for one in config.instances.values()))
    warn_of_misspellings({k: v for given in own for k, v in given.items() if k not in os.environ})
    Holdings.read(config)
    offered = expected_models(config, find_installation(environment))
    for line in absent_models(config, offered):
        log.warning("%s", line)
    return config, environment


@click.group("director", cls=CommandGroup, commands=COMMANDS)
def director() -> None:
    """Serve one repository from several Tritons, behind one URL."""


@director.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(directory: Path) -> None:
    """Write DIR/director.toml for this host's GPUs, and print its path."""
    from triton_runtime.director.scaffold import initialize
    from triton_runtime.host.gpus.read import gpu_reader

    say(initialize(directory, gpu_reader(load(settings.Gpus), os.environ)()))


def _checked(path: Path) -> tuple["Config", dict[str, str]]:
    """Also against this host."""
    from triton_runtime.director import host_checks
    from triton_runtime.host.credentials import require_usable

    config, environment = _reviewed(path)
    gpus = load(settings.Gpus, environment)
    host_checks.require_gpus(config, config.instances.values(), gpus, environment)
    find_installation(environment).server()
    require_usable(load(settings.Listening, environment))
    return config, environment


@director.command()
@file_argument
def check(file: Path) -> None:
    """Check the file and its variables as a start would, and change nothing."""
    config, _ = _checked(file)
    say(f"{config.file} has no fault.")


def _run(file: Path) -> None:
    from triton_runtime.client import gateway_url
    from triton_runtime.director import foreground

    config, environment = _checked(file)
    url = gateway_url(load(settings.Listening, environment), config.listen.host, config.listen.port)
    foreground.run(config, _ourselves(), os.environ, url)


@director.command()
@file_argument
def run(file: Path) -> None:
    """Run the instances, the router and its dashboard until Ctrl-C."""
    _keep_release()
    _run(file)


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
    from triton_runtime.repository.reader import read_repository
    from triton_runtime.serving.preflight.doctor import Diagnosis

    target = find_target(find_installation())
    host = Diagnosis.of_host(load(settings.Gpus), target.homes, os.environ)
    cards = host.cards if any(backend.uses_gpu for backend in host.backends) else ()
    gpus = [device for card in cards if card.index in host.visible for device in devices_of(card)]
    installed = read_repository(_installed(os.environ), target)
    with private.holding(private.unused_path()) as directory:
        _run(demo.write(directory, port, installed, gpus))


@director.command()
@file_argument
@click.option("--user", help="Run the services as this user. The default is you.")
@click.option("--output", type=PATH, help="Write them here. The default is systemd/ beside FILE.")
def units(file: Path, user: str | None, output: Path | None) -> None:
    """Write systemd units for the instances and the router, and print their paths."""
    from triton_runtime.director.units import Units
    from triton_runtime.host.units import Starter

    config, _ = _reviewed(file)
    try:
        user = user or getpass.getuser()
    except (KeyError, OSError):
        raise Error("your user has no name on this host. Choose one with --user.") from None
    described = Units(config, Starter.of(Path(sys.argv[0])), user, os.environ)
    for path in described.write(output or config.file.parent / "systemd"):
        say(path)


@director.command()
@file_argument
@click.argument("name")
def instance(file: Path, name: str) -> None:
    """Run one instance, as `run` and the units do."""
    from triton_runtime.director import instance
    from triton_runtime.director.last_good import fault_text

    config, fault = _file(file).current()
    environment, own = _entered(config), config.instance(name)
    if fault:
        log.warning("%s: %s", name, fault_text(fault))
    environment = instance.serving_environment(config, own, environment)
    instance.run(config, own, serving_request(environment, instance.flags(config, own)))


def _gather(
    environment: Mapping[str, str], served: "ServedModels", source: str, updates: bool
) -> "dict[str, Offered]":
    from triton_runtime.running.sources import merged

    gatherer = replace(find_gatherer(environment), updates=updates, is_watched=True)
    if not source and not directories_in(served.assembled()):
        return {}
    sources = find_sources([source] if source else [], environment, served)
    return merged(map(gatherer.entries, sources))


@director.command()
@file_argument
def router(file: Path) -> None:
    """Run the router, as `run` and the units do."""
    _keep_release()  # Before the slow imports, which starting over would repeat.
    from triton_runtime.director.router import Router
    from triton_runtime.director.router.fleet import Surroundings
    from triton_runtime.host.gpus.read import gpu_reader
    from triton_runtime.host.releases import StartedFrom
    from triton_runtime.host.target import remembering

    config, _ = (own := _file(file)).current()
    installation = find_installation(environment := _entered(config))
    hush()
    served = served_models(_for_sources(environment))
    surroundings = Surroundings(
        gpu_reader(load(settings.Gpus, environment), environment),
        partial(_gather, _for_sources(environment), served),
        StartedFrom.now(installation.packages),
        served.upgrade,
    )
    setup = gateway_setup({**environment, "TRITON_MODEL_REPOSITORY": str(config.repository)})
    Router(own, config, remembering(installation), surroundings, setup).run()
