"""`triton-runtime service`."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from triton_runtime import settings
from triton_runtime.base.errors import UNWRITABLE, Error
from triton_runtime.cli.context import PATH, CliCommand, say
from triton_runtime.cli.deployments import (
    GROUPS,
    Described,
    assembled_models,
    check_settings,
    hush,
    run_options,
)
from triton_runtime.cli.edge import load, log
from triton_runtime.cli.options import given_options
from triton_runtime.cli.run import run_parameters
from triton_runtime.settings import kinds

if TYPE_CHECKING:
    from triton_runtime.deployment import Deployment

SYSTEM_UNITS = Path("/etc/systemd/system")


def _carried(environment: Mapping[str, str]) -> dict[str, str]:
    """Our own settings that are set, but for secrets, since anyone can read a unit."""
    from triton_runtime.host.units import CARRIED

    groups, variables = (settings.General, settings.Listening, *GROUPS), {}
    for one in (one for group in groups for one in settings.declarations(group).values()):
        name, text = one.variable, environment.get(one.variable)
        if text and one.kind.is_secret:
            log.warning("%s stays out of the unit. Give it in a file, or by systemctl edit.", name)
        elif text and (name.startswith("TRITON_") or name in CARRIED):
            is_path = one.kind is kinds.PATH or name == "TRITON_MODEL_REPOSITORY"
            variables[name] = str(Path(text).expanduser().absolute()) if is_path else text
    return variables


def _startable(described: Described, variables: Mapping[str, str]) -> "Deployment":
    """Return the deployment as the unit would have it, or raise if that could not start."""
    from triton_runtime.deployment import INSTALLED
    from triton_runtime.host import private
    from triton_runtime.host.units import require_unprivileged
    from triton_runtime.server.model_set.projects import expanded
    from triton_runtime.server.model_set.sources import Source

    in_unit = replace(described, options={}, inherited=variables)
    deployment = in_unit.read(private.unused_path())
    run_options(in_unit.environment(deployment)).require_guarded(deployment)
    require_unprivileged(*(endpoint.port for endpoint in deployment.ports))
    for source in deployment.sources:
        if source != INSTALLED:
            expanded(Source.of(source, partial(assembled_models, described.environment())))
    return deployment


@click.command("service", cls=CliCommand, reads=GROUPS)
@run_parameters
@click.option(
    "--system/--user",
    default=None,
    help="Write a system unit, as root does by default, or a user's.",
)
@click.option("--run-as", "account", metavar="USER", help="Run a system unit as this user.")
@click.option("--name", default="triton", show_default=True, help="Give the unit this name.")
@click.option(
    "--output", type=PATH, metavar="DIR", help="Write it here, not in systemd's own directory."
)
def service(
    sources: tuple[str, ...],
    system: bool | None,
    account: str | None,
    name: str,
    output: Path | None,
) -> None:
    """Write a hardened systemd unit that does `run` with these arguments, and print its path."""
    from triton_runtime.host.driver import find_libraries
    from triton_runtime.host.units import Starter
    from triton_runtime.server.service_unit import RunUnit

    hush()
    described = Described.by(sources, given_options())
    check_settings(environment := described.environment())
    is_system = (os.geteuid() == 0 or account is not None) if system is None else system
    if account and not is_system:
        raise click.UsageError("--run-as is for a system unit. Leave out --user.")
    deployment = _startable(described, variables := _carried(environment))
    unit = RunUnit(
        name.removesuffix(".service"),
        Starter.of(Path(sys.argv[0])),
        described.file if sources else None,
        [source for source in deployment.sources if source.location] if sources else (),
        variables,
        is_system,
        account,
        bool(find_libraries(load(settings.Gpus, environment).library_path)),
    )
    own = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "systemd/user")
    directory = output or (SYSTEM_UNITS if is_system else own.expanduser())
    try:
        say(unit.write(directory))
    except OSError as error:
        if error.errno not in UNWRITABLE:
            raise
        fix = "Give --user or --output." if is_system else "Set XDG_CONFIG_HOME, or give --output."
        raise Error(f"{error.filename}: {error.strerror}. {fix}") from None
    control = "systemctl" if is_system else "systemctl --user"
    log.info("To start it: %s daemon-reload && %s enable --now %s", control, control, unit.name)
    if not is_system:
        log.info("To keep it running when you are not logged in: loginctl enable-linger")
