"""`triton-runtime doctor`."""

import logging
import os

import click

from triton_runtime import settings
from triton_runtime.base.errors import raise_any
from triton_runtime.cli.context import CliCommand, json_flag, show
from triton_runtime.cli.edge import find_installation, load

log = logging.getLogger(__name__)


@click.command(cls=CliCommand, reads=[settings.Gpus])
@json_flag
def doctor(as_json: bool) -> None:
    """Report the driver, the GPUs and shared memory, and which backends can use them.

    It changes nothing, and exits 1 if something needs fixing. A host with no GPU is sound.
    """
    from triton_runtime.host.target import find_target
    from triton_runtime.server.preflight.doctor import Diagnosis

    homes = find_target(find_installation()).homes
    diagnosis = Diagnosis.of_host(load(settings.Gpus), homes, os.environ)
    show(as_json, diagnosis.fields(), diagnosis.text())
    for warning in diagnosis.warnings:
        log.warning("%s", warning)
    raise_any(diagnosis.faults)
