"""The commands that ask a running deployment: `status`, `reload`, `load` and `unload`."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.base.errors import Error
from triton_runtime.cli.context import (
    PATH,
    CliCommand,
    director_client,
    find_store,
    json_flag,
    show,
)
from triton_runtime.cli.deployments import Described, load_listening, run_options
from triton_runtime.cli.edge import find_installation, load, log
from triton_runtime.cli.options import given_options, option_for, with_options
from triton_runtime.cli.serve import resolved_environment

if TYPE_CHECKING:
    from triton_runtime.client.http import Client
    from triton_runtime.deployment import Deployment
    from triton_runtime.server.status.report import Status

STATUS_GROUPS = (settings.ModelChoice, settings.Listening, settings.Access, settings.Server)
# Events come twice a second while a change lasts.
SILENT_SECONDS = 60

file_argument = click.argument("file", type=PATH, required=False)
file_option = click.option("--file", type=PATH, help="Find the server by this deployment file.")
port_option = option_for(
    settings.Listening, "http_port", "--port", "PORT", "The server has this port"
)
update_flag = click.option(
    "--update", is_flag=True, help="First look for newer content in the Hub and buckets."
)
memory_flag = click.option(
    "--skip-memory-check",
    is_flag=True,
    help="Load a model even if its weights exceed the free memory.",
)


def _in_file(file: Path | None) -> "tuple[Deployment, dict[str, str]] | None":
    """Return the deployment of this file or of the installed one, with its variables."""
    from triton_runtime.deployment.locations import file_at, installed_file, lasting_state

    installation = find_installation()
    if (path := file_at(file) if file else installed_file(installation)) is None:
        return None
    from triton_runtime.deployment.file import read_file  # It is slow to import.

    deployment = read_file(path, lasting_state(path, installation))
    environment = Described(path, options=given_options()).environment(deployment)
    return run_options(environment).applied_to(deployment), environment


def _client(
    deployment: "Deployment | None", environment: Mapping[str, str], makes_key: bool
) -> "Client":
    from triton_runtime import client
    from triton_runtime.deployment import Mode
    from triton_runtime.host import admin_key
    from triton_runtime.host.ports import endpoint_of

    listening, access = load_listening(environment), load(settings.Access, environment)
    endpoint = deployment.listen if deployment else endpoint_of(listening, "http")
    home = find_store(environment).root
    if deployment and deployment.mode is Mode.DIRECTOR:
        home = deployment.state
    elif makes_key and not access.key:  # `run` makes it only when it is first needed.
        with suppress(OSError):
            admin_key.read_or_create(admin_key.key_file(access, home))
    url = client.gateway_url(listening, endpoint.host, endpoint.port)
    return client.to_gateway(url, listening, SILENT_SECONDS, admin_key.headers(access, home))


def _change(
    file: Path | None,
    route: str,
    as_json: bool,
    done: str,
    main_pid: int | None = None,
    **parameters: object,
) -> None:
    from triton_runtime.client.changes import change
    from triton_runtime.host.units import with_credentials_of

    if load(settings.Director).url and not (file or given_options()):
        client = director_client(SILENT_SECONDS)
    else:
        deployment, environment = _in_file(file) or (None, with_options(os.environ))
        if main_pid:
            environment = with_credentials_of(main_pid, environment)
        client = _client(deployment, environment, makes_key=True)
    ending = change(client, route, parameters)
    if ending["needs_restart"]:
        log.warning("a part of the file, such as its address, takes effect only at a restart.")
    show(as_json, ending, done)


def _model_route(model: str, action: str) -> str:
    from triton_runtime.client.changes import path_part

    return f"/v2/repository/models/{path_part(model)}/{action}"


@click.command(cls=CliCommand)
@file_argument
@port_option
@update_flag
@memory_flag
@json_flag
@click.option("--main-pid", type=int, envvar="MAINPID", hidden=True)  # systemd sets it.
def reload(
    file: Path | None, update: bool, skip_memory_check: bool, as_json: bool, main_pid: int | None
) -> None:
    """Have a running server take up the edits to its file and its models, with no failed request.

    It returns when that is done. FILE is only for finding the server, by its address.
    """
    parameters = {"update": update, "check_memory": not skip_memory_check}
    _change(
        file, "/deployment/reload", as_json, "The deployment is reloaded", main_pid, **parameters
    )


@click.command("load", cls=CliCommand)
@click.argument("model")
@file_option
@port_option
@update_flag
@memory_flag
@json_flag
def load_model(
    model: str, file: Path | None, update: bool, skip_memory_check: bool, as_json: bool
) -> None:
    """Load one of a running server's models as its source has it now, or update it."""
    parameters = {"update": update, "check_memory": not skip_memory_check}
    _change(file, _model_route(model, "load"), as_json, f"{model} is loaded", None, **parameters)


@click.command("unload", cls=CliCommand)
@click.argument("model")
@file_option
@port_option
@json_flag
def unload_model(model: str, file: Path | None, as_json: bool) -> None:
    """Unload one of a running server's models, once its requests have ended."""
    _change(file, _model_route(model, "unload"), as_json, f"{model} is unloaded")


def show_director_status(client: "Client", as_json: bool, live: bool = False) -> None:
    from triton_runtime.director.remote import status_lines

    found = client.call("/director/status")
    show(as_json, found, "\n".join(status_lines(found)))
    sys.exit(not (live or found["healthy"]))


def _with_edits(found: "Status", client: "Client") -> "Status":
    """Mark the models that the pool knows to be stale. Triton reads only snapshots of them."""
    with suppress(Error):  # Without the keys, the rest of the status still holds.
        (instance,) = replace(client, timeout=5).call("/deployment/status")["instances"]
        stale = {model["name"] for model in instance["models"] if model["stale"]}
        models = [replace(one, stale=one.stale or one.name in stale) for one in found.models]
        return replace(found, models=models)
    return found


@click.command("status", cls=CliCommand, reads=STATUS_GROUPS)
@file_argument
@json_flag
@click.option("--live", is_flag=True, help="Exit 1 only if no server is up or starting.")
def status(file: Path | None, as_json: bool, live: bool) -> None:
    """Show the server and its models. Exits 1 unless every expected model can answer.

    With FILE, it asks the server of that deployment file.
    """
    from triton_runtime.deployment import Mode
    from triton_runtime.models.store.selection import select
    from triton_runtime.server.status import Inquiry
    from triton_runtime.server.status.report import as_fields, as_text

    environment: Mapping[str, str] = os.environ
    with suppress(Error):  # A server that was started by hand has no env file.
        environment = resolved_environment()
    deployment, environment = _in_file(file) or (None, environment)
    if deployment is None:
        settings.check_all(STATUS_GROUPS, environment)
    elif deployment.mode is Mode.DIRECTOR:
        show_director_status(_client(deployment, environment, makes_key=False), as_json, live)
    listening = load_listening(environment)
    if deployment:
        address = deployment.listen
        listening = replace(
            listening, host=str(address.address), http_port=address.port, allow_http=True
        )
    found = Inquiry(
        listening,
        load(settings.Access, environment),
        load(settings.Server, environment),
        select(load(settings.ModelChoice, environment), find_installation(environment)),
        find_store(environment),
    ).run()
    if found.has_pool and not live:
        found = _with_edits(found, _client(deployment, environment, makes_key=False))
    show(as_json, as_fields(found), as_text(found))
    if not (found.is_alive if live else found.is_healthy):
        sys.exit(1)
