"""`triton-runtime status`."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress

import click

from triton_runtime import settings
from triton_runtime.base.errors import Error
from triton_runtime.cli.context import CliCommand, find_store, json_flag, show
from triton_runtime.cli.edge import find_installation, load
from triton_runtime.cli.serve import resolved_environment

GROUPS = (settings.ModelChoice, settings.Listening, settings.Access, settings.Server)


@click.command("status", cls=CliCommand, reads=GROUPS)
@json_flag
@click.option("--live", is_flag=True, help="Exit 1 only if no server is up or starting.")
def status(as_json: bool, live: bool) -> None:
    """Show the server and its models. Exits 1 unless every expected model can answer."""
    from triton_runtime.models.store.selection import select
    from triton_runtime.serving.status import Inquiry
    from triton_runtime.serving.status.report import as_fields, as_text

    environment: Mapping[str, str] = os.environ
    with suppress(Error):  # A server that was started by hand has no env file.
        environment = resolved_environment()
    settings.check_all(GROUPS, environment)
    found = Inquiry(
        load(settings.Listening, environment),
        load(settings.Access, environment),
        load(settings.Server, environment),
        select(load(settings.ModelChoice, environment), find_installation(environment)),
        find_store(environment),
    ).run()
    show(as_json, as_fields(found), as_text(found))
    if not (found.is_alive if live else found.is_healthy):
        sys.exit(1)
