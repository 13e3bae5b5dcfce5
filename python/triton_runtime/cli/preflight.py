"""`triton-preflight`."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import click

from triton_runtime import settings
from triton_runtime.base import process
from triton_runtime.base.errors import Error
from triton_runtime.cli.context import StartingCommand
from triton_runtime.cli.edge import find_installation
from triton_runtime.host.installation import Installation

GROUPS = (settings.Listening, settings.Preflight, settings.Gpus)
JSON_AND_COMMAND = "TRITON_PREFLIGHT_JSON keeps stdout for itself. Unset it to run a command."


def _print_json(report: Mapping[str, object]) -> None:
    click.echo(json.dumps(report, separators=(",", ":")))


class _PreflightCommand(StartingCommand):
    def report(self, lines: Sequence[str], exit_code: int) -> None:
        super().report(lines, exit_code)
        # By itself, since the error may be another of its group's settings.
        declared = settings.declarations(settings.Preflight)["as_json"]
        with suppress(KeyError):
            if declared.kind.parse(declared.text_in(os.environ) or ""):
                _print_json({"status": "error", "exit_code": exit_code, "error": "\n".join(lines)})


def _backends(installation: Installation) -> Path:
    """Only a pip install has no Python backend until it is assembled."""
    from triton_runtime.models.assemble.backends import backends_to_serve

    if installation.wheel or installation.settings.backend_directory:
        return backends_to_serve(installation) or installation.packages / "backends"
    return installation.packages / "backends"


@click.command(
    "preflight",
    cls=_PreflightCommand,
    reads=GROUPS,
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[[--] COMMAND...]")
def preflight(command: tuple[str, ...]) -> None:
    """Take the ports back from an old Triton, check the host, and become COMMAND.

    \b
    Exit codes:
      0  All is well
      1  A bad setting, or a check of the host failed
      2  Something other than Triton has a port
      3  Another user's Triton has a port
      4  The owner of a port cannot be seen
      5  A port is still taken after stopping Triton
      6  Triton has some ports, and something else has others
    """
    from triton_runtime.host import driver
    from triton_runtime.host.ports import endpoints_of
    from triton_runtime.host.target import find_target
    from triton_runtime.serving.preflight import Checks, stub

    settings.check_all(GROUPS, os.environ)
    options = settings.load(settings.Preflight, os.environ)
    gpus, installation = settings.load(settings.Gpus, os.environ), find_installation()
    if command and options.as_json:
        raise Error(JSON_AND_COMMAND)
    # Found now, so that a typo stops no server.
    program = command and process.find_program(command[0], os.environ, "the command")

    endpoints = endpoints_of(settings.load(settings.Listening, os.environ))
    backends = _backends(installation)
    trial = stub.begin_trial(backends, find_target(installation).version, options, os.environ)
    needs = stub.StubNeeds(trial) if stub.is_installed(backends) else None
    libraries = driver.find_libraries(gpus.library_path)
    checks = Checks(options, gpus, endpoints, libraries, needs, os.environ)
    report = checks.run()
    if options.as_json:
        _print_json(report)
    if program:
        downstream = process.Command([program, *command[1:]])
        if options.print_command:
            click.echo(os.fsencode(str(downstream)), err=True)
        if checks.lets_command_run(report):
            downstream.replace_this_process()
