"""`triton-resolve-model`."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.cli.context import CliCommand, find_choices, find_judge, find_store, say
from triton_runtime.cli.edge import find_installation, load

if TYPE_CHECKING:
    from triton_runtime.models.resolve.search import Search

RESOLVING = (
    *(settings.ModelChoice, settings.Validation, settings.Network),
    *(settings.Publishing, settings.Engine, settings.HubModels),
)


def prepare_search(environment: Mapping[str, str]) -> "Search":
    from triton_runtime.models.resolve.search import Search
    from triton_runtime.models.resolve.updater import Updater
    from triton_runtime.models.store.records import Choices

    settings.check_all(RESOLVING, environment)
    choice, installation = load(settings.ModelChoice, environment), find_installation()
    network, store = load(settings.Network, environment), find_store()
    judge = find_judge(environment)
    choices = find_choices(environment) if choice.model else Choices()
    updater = Updater(store, judge, network, choice.sources, choices)
    search = Search(choice, installation, store, judge, updater)
    search.assemble(load(settings.Engine))
    return search


@click.command("resolve-model", cls=CliCommand, reads=RESOLVING)
def resolve_model() -> None:
    """Find TRITON_MODEL and print the path of its env file."""
    from triton_runtime.models.resolve import resolve

    say(resolve(prepare_search(os.environ)))
