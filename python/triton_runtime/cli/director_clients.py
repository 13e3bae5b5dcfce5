"""The commands of `triton-runtime director` that ask a running one, from any host."""

import sys

import click

from triton_runtime import settings
from triton_runtime.base.errors import Error
from triton_runtime.cli.context import CliCommand, director_client, json_flag, show
from triton_runtime.cli.edge import load


def _change(action: str, profile: str, as_json: bool, **parameters: object) -> None:
    from triton_runtime.director.remote import change

    ending = change(director_client(), action, profile, parameters)
    show(as_json, ending, f"{profile} is {action}ed")


@click.command("load", cls=CliCommand)
@click.argument("profile")
@click.option(
    "--skip-memory-check", is_flag=True, help="Load it even if its weights exceed the free memory."
)
@click.option("--update", is_flag=True, help="First look for newer content in the Hub and buckets.")
@json_flag
def load_profile(profile: str, skip_memory_check: bool, update: bool, as_json: bool) -> None:
    """Load a profile's models as the repository has them now, and return when all can answer."""
    from triton_runtime.director.remote import verify

    if repository := load(settings.Director).repository:
        verify(director_client(), profile, repository)
    more = {"update": True} if update else {}  # An earlier release would refuse it.
    _change("load", profile, as_json, check_memory=not skip_memory_check, **more)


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
    from triton_runtime.director.remote import await_router, change

    router = (client := director_client()).call("/director/status").get("router")
    if router is None:
        raise Error("this director is too old to restart itself. Stop it, and start it again.")
    if (ending := change(client, "restart", None, {}))["name"] == "whole":
        await_router(client, router["pid"])
    show(as_json, ending, "The director is restarted")


@click.command(cls=CliCommand)
@json_flag
def status(as_json: bool) -> None:
    """Show the instances and their models. Exits 1 unless all of them can answer."""
    from triton_runtime.director.remote import status_lines

    found = director_client().call("/director/status")
    show(as_json, found, "\n".join(status_lines(found)))
    sys.exit(not found["healthy"])


COMMANDS = (load_profile, unload, restart, status)
