"""One instance of a director: a supervised Triton, with a log file of its own."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

from triton_runtime.base.errors import Error, describe, did_you_mean
from triton_runtime.base.logs import Formatter, Style
from triton_runtime.base.process import STDERR, STDOUT, Command
from triton_runtime.deployment import PROTOCOLS, Deployment, InstanceSpec
from triton_runtime.deployment.toml_file import TomlFile, shown
from triton_runtime.director import host_checks
from triton_runtime.host import socket_directory
from triton_runtime.server.ledger import wanted_on
from triton_runtime.server.model_set import ModelSet
from triton_runtime.server.model_set.first_publication import publish_missing
from triton_runtime.server.start.pooled import ServerSetup, instance_command
from triton_runtime.server.supervisor import Supervisor

log = logging.getLogger(__name__)

# An instance's models have no business with the router's keys.
WITHHELD = ("TRITON_ADMIN_KEY", "TRITON_OPENAI_", "TRITON_TLS_", "TRITON_OPEN_METRICS_PORT")
# The settings of `triton-serve` and of CUDA that the file decides in their place.
DECIDED = (
    *(f"TRITON_{protocol.upper()}_PORT" for protocol in PROTOCOLS),
    *(f"TRITON_ALLOW_{protocol.upper()}" for protocol in PROTOCOLS),
    *("TRITON_HOST", "TRITON_MODEL_REPOSITORY", "TRITON_MODEL_CONTROL_MODE"),
    *(f"TRITON_SERVE_{name}" for name in ("SUPERVISE", "CHECK", "RUN_PREFLIGHT")),
    *("TRITON_SERVE_READY_INTERVAL", "TRITON_SERVE_READY_URL"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
)
HELP_SECONDS = 30
POLL_SECONDS = 0.1


def own_environment(instance: InstanceSpec, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables from which an instance takes its settings."""
    given = {**environment, **instance.variables}
    return {name: value for name, value in given.items() if not name.startswith(WITHHELD)}


@cache
def _known_flags(server: Path) -> list[str]:
    return re.findall(
        r"(?m)^ +(--[\w-]+)", Command([server, "--help"], {}).attempt(HELP_SECONDS)[1]
    )


def _flag_faults(words: Sequence[str], server: Path) -> Iterator[str]:
    """Yield a line for each unknown flag. Triton takes any start of a name for the whole."""
    known = _known_flags(server)
    for before, word in pairwise(["=", *words]):
        name, is_value = word.partition("=")[0], before.startswith("--") and "=" not in before
        is_known = name.startswith("--") and any(flag.startswith(name) for flag in known)
        if known and not (is_known or (is_value and not word.startswith("--"))):
            fix = " Write each as --name=value." if " " in name else did_you_mean(name, known)
            yield f"Triton has no flag {shown(name)}.{fix or ' See tritonserver --help.'}"


def note_faults(
    file: TomlFile,
    instance: InstanceSpec,
    server: Callable[[], Path],
    check_settings: Callable[[Mapping[str, str]], None],
) -> None:
    """Record the faults of an instance's own flags and variables, which the file then raises."""
    key = ("instances", instance.name)
    for fault in _flag_faults(instance.flags, server()) if instance.flags else ():
        file.fault((*key, "flags"), fault)
    for name in instance.variables:
        if name in DECIDED or name.startswith(WITHHELD):
            file.fault((*key, "env", name), "the director decides this for an instance. Remove it.")
    try:
        check_settings(instance.variables)
    except Error as error:
        for line in describe(error):
            file.fault((*key, "env"), line)


def _divert_output(deployment: Deployment, instance: InstanceSpec, style: Style) -> None:
    """Send all output to the log file. Our own lines also stay on stderr, with its name."""
    deployment.logs.mkdir(exist_ok=True)
    package, console = logging.getLogger("triton_runtime"), os.fdopen(os.dup(STDERR), "w")
    handler = logging.StreamHandler(console)
    handler.setFormatter(Formatter(style, console.fileno(), f"{instance.name}: "))
    with deployment.log_of(instance.name).open("ab") as file:
        for descriptor in (STDOUT, STDERR):
            os.dup2(file.fileno(), descriptor)
    package.addHandler(handler)


def run(models: ModelSet, instance: InstanceSpec, setup: ServerSetup) -> None:
    """Supervise the instance until a signal. It gets its models back with no router's help."""
    deployment = models.deployment
    host_checks.take_over(deployment, instance)
    if instance.sockets:
        socket_directory.prepare(instance.sockets)
    host_checks.require_ports(deployment, [instance], has_router=False)
    host_checks.require_gpus(deployment, [instance], setup.gpus, setup.environment)
    wanted = partial(wanted_on, deployment, instance.name)
    deployment.served_repository.mkdir(exist_ok=True)
    try:
        publish_missing(models, wanted())
    except (Error, OSError) as error:
        log.warning("%s: %s", instance.name, "\n".join(describe(error)))
    command = instance_command(deployment, instance, setup)
    _divert_output(deployment, instance, setup.installation.settings.log_style)
    starting = replace(setup.starting, interval=POLL_SECONDS, ready_url=None)
    Supervisor(deployment, command, starting, wanted=wanted).run()
