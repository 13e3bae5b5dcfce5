"""`triton-preflight`."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

import click

from triton_runtime import settings
from triton_runtime.base import process
from triton_runtime.base.errors import Error
from triton_runtime.cli.context import StartingCommand, say
from triton_runtime.cli.edge import find_installation, load

GROUPS = (settings.Listening, settings.Preflight, settings.Gpus)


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
    from triton_runtime.server.preflight import JSON_AND_COMMAND, Checks

    settings.check_all(GROUPS, os.environ)
    options, gpus = load(settings.Preflight), load(settings.Gpus)
    if command and options.as_json:
        raise Error(JSON_AND_COMMAND)
    # Found now, so that a typo stops no server.
    program = command and process.find_program(command[0], os.environ, "the command")

    listening = load(settings.Listening)
    checks = Checks.of_host(options, gpus, listening, find_installation(), os.environ)
    report = checks.run()
    if options.as_json:
        _print_json(report)
    if program:
        downstream = process.Command([program, *command[1:]])
        if options.print_command:
            say(downstream, err=True)
        if checks.lets_command_run(report):
            downstream.replace_this_process()
