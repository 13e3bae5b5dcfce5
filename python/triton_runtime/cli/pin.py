"""`triton-runtime pin`."""

import os
import shlex
from pathlib import Path

import click

from triton_runtime import settings
from triton_runtime.base.process import on_stop
from triton_runtime.cli.context import PATH, CommandGroup, environment_for, find_choices, say
from triton_runtime.cli.edge import find_installation, load, log
from triton_runtime.cli.options import hub_options, with_options


def _report(written: list[Path], package: str) -> None:
    say(written[0])
    paths = shlex.join(map(str, written))
    log.info("Flakes and Flox ignore untracked files, so run: git add %s", paths)
    is_checkout = Path("scripts/build").exists() or not Path("flake.nix").exists()
    log.info("Then build it: %s", f"scripts/build {package}" if is_checkout else "nix build")


@click.group(cls=CommandGroup)
def pin() -> None:
    """Write hash pins for Nix."""


@pin.command()
@click.argument("name")
@click.argument("source")
@click.option(
    "--directory",
    type=PATH,
    default="pkgs",
    show_default=True,
    help="Write the package under this directory.",
)
@hub_options
def model(name: str, source: str, directory: Path) -> None:
    """Write the package triton-model-NAME, and print its path.

    SOURCE is hf://ORG/REPO[@REV][/PATH].
    """
    from triton_runtime.models.store.origin import Origin
    from triton_runtime.shipping.pin.model import pin_model

    network = load(settings.Network)
    choices = find_choices(with_options(environment_for(name)))
    written = pin_model(name, Origin.parse(source), directory, network, choices)
    _report(written, written[0].name)


@pin.command()
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
def requirements(directory: Path) -> None:
    """Lock a model's requirements.txt to the newest wheels that meet it, and print the lock's path.

    DIRECTORY is a model or a repository. mkModel and `models add` then take exactly those wheels.
    """
    from triton_runtime.shipping.pin.requirements import pin_requirements

    for lock in pin_requirements(directory, os.environ):
        say(lock)


@pin.command()
@click.argument("source", required=False)
@click.option("--default", "is_default", is_flag=True, help="Go back to the server in the wheel.")
@click.option("--skip", multiple=True, metavar="BACKEND", help="Leave out a backend.")
@click.option(
    "--checkout", type=PATH, default=".", help="Use this checkout, not the working directory."
)
def server(source: str | None, is_default: bool, skip: tuple[str, ...], checkout: Path) -> None:
    """Take the server and its compiled backends from one of NVIDIA's images.

    SOURCE is a registry's reference, a docker save archive or an OCI layout.
    """
    from triton_runtime.shipping.images.source import ImageSource, file_cache
    from triton_runtime.shipping.pin.server import pin_server, unpin_server

    if is_default == (source is not None):
        raise click.UsageError("Give either SOURCE or --default.")
    if source is None:
        unpin_server(checkout)
        log.info("The server is the default one again. Build it: scripts/build triton-env")
        return
    load(settings.Images)
    on_stop()
    cache = file_cache(find_installation().user_cache)
    _report(pin_server(ImageSource.parse(source), checkout, cache, skip, os.environ), "triton-env")
