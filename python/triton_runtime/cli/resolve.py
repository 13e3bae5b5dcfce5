"""`triton-resolve-model`, and the assembly that comes before it."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.cli import activation
from triton_runtime.cli.context import Command, find_judge, find_store
from triton_runtime.cli.edge import find_installation

if TYPE_CHECKING:
    from triton_runtime.models.resolve.search import Search

RESOLVING = (
    settings.ModelChoice,
    settings.Validation,
    settings.Network,
    settings.Publishing,
    settings.Engine,
)


@click.command("setup-backends", cls=Command)
def setup_backends() -> None:
    """Assemble the backend directory and print its path."""
    click.echo(os.fsencode(activation.backends()))


def prepare_search(environment: Mapping[str, str]) -> "Search":
    from triton_runtime.models.resolve.search import Search
    from triton_runtime.models.resolve.updater import Updater

    settings.check_all(RESOLVING, environment)
    choice, installation = settings.load(settings.ModelChoice, environment), find_installation()
    network, store = settings.load(settings.Network, environment), find_store()
    uses_assembly = choice.repository is None or "flox" in choice.sources
    if uses_assembly and installation.settings.flox_cache is None:
        activation.models(choice.model)  # Outside Flox no hook has done it.
    judge = find_judge(environment)
    updater = Updater(store, judge, network, choice.sources)
    return Search(choice, installation, store, judge, updater)


@click.command("setup-models", cls=Command)
def setup_models() -> None:
    """Assemble the model repository and print its path."""
    click.echo(os.fsencode(activation.models()))


@click.command("resolve-model", cls=Command, reads=RESOLVING)
def resolve_model() -> None:
    """Find TRITON_MODEL and print the path of its env file."""
    from triton_runtime.models.resolve import resolve

    click.echo(os.fsencode(resolve(prepare_search(os.environ))))
