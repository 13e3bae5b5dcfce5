"""The commands of `triton-runtime director` that ask a running one, from any host."""

import click

from triton_runtime import settings
from triton_runtime.cli.context import CliCommand, director_client, json_flag, show
from triton_runtime.cli.control import memory_flag, show_director_status, update_flag
from triton_runtime.cli.edge import load


def _change(action: str, profile: str, as_json: bool, **parameters: object) -> None:
    from triton_runtime.client.changes import change
    from triton_runtime.director.remote import profile_route

    ending = change(director_client(), f"{profile_route(profile)}/{action}", parameters)
    show(as_json, ending, f"{profile} is {action}ed")


@click.command("load", cls=CliCommand)
@click.argument("profile")
@memory_flag
@update_flag
@json_flag
def load_profile(profile: str, skip_memory_check: bool, update: bool, as_json: bool) -> None:
    """Load a profile's models as the repository has them now, and return when all can answer."""
    from triton_runtime.director.remote import verify

    if repository := load(settings.Director).repository:
        verify(director_client(), profile, repository)
    _change("load", profile, as_json, check_memory=not skip_memory_check, update=update)


@click.command(cls=CliCommand)
@click.argument("profile")
@json_flag
def unload(profile: str, as_json: bool) -> None:
    """Unload those of a profile's models that nothing else needs, and return when they are gone."""
    _change("unload", profile, as_json)


@click.command(cls=CliCommand)
@json_flag
def restart(as_json: bool) -> None:
    """Restart the instances one at a time, and then the router if it is outdated."""
    from triton_runtime.client.changes import change
    from triton_runtime.director.remote import await_router

    router = (client := director_client()).call("/director/status")["router"]
    if (ending := change(client, "/director/restart", {}))["name"] == "whole":
        await_router(client, router["pid"])
    show(as_json, ending, "The director is restarted")


@click.command(cls=CliCommand)
@json_flag
def status(as_json: bool) -> None:
    """Show the instances and their models. Exits 1 unless all of them can answer."""
    show_director_status(director_client(), as_json)


COMMANDS = (load_profile, unload, restart, status)
