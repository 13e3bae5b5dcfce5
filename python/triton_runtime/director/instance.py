"""One instance: an explicit-mode Triton on loopback or private sockets, under the supervisor."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

from triton_runtime.base.errors import Error, describe, did_you_mean
from triton_runtime.base.logs import Formatter, Style
from triton_runtime.base.process import STDERR, STDOUT, Command
from triton_runtime.director import host_checks, socket_directory
from triton_runtime.director.config import PROTOCOLS, Config, Instance
from triton_runtime.director.ledger import wanted_on
from triton_runtime.director.toml_file import shown
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.launch import DIRECTOR_VARIABLE
from triton_runtime.host.sockets import socket_flags
from triton_runtime.host.stubs import ticket_flags
from triton_runtime.serving.start.plan import Request, make_plan
from triton_runtime.serving.supervisor import Supervisor

# The router's keys would end up on Triton's command line, and a ready URL is some other server's.
WITHHELD = (
    "TRITON_ADMIN_KEY",
    "TRITON_OPENAI_",
    "TRITON_TLS_",
    "TRITON_OPEN_METRICS_PORT",
    "TRITON_SERVE_READY_URL",
)
HELP_SECONDS = 30


def _own_variables(config: Config, instance: Instance) -> dict[str, str]:
    return {
        **{found.variable: str(found.port) for found in instance.endpoints},
        **{f"TRITON_ALLOW_{protocol.upper()}": "true" for protocol in PROTOCOLS},
        "TRITON_HOST": "127.0.0.1",
        "TRITON_MODEL_REPOSITORY": str(config.repository),
        "TRITON_MODEL_CONTROL_MODE": "explicit",
        "TRITON_SERVE_SUPERVISE": "true",
        "TRITON_SERVE_READY_INTERVAL": "0.1",
        # The router checks each model as it loads it, and no other server is ever stopped.
        "TRITON_SERVE_CHECK": "false",
        "TRITON_SERVE_RUN_PREFLIGHT": "false",
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, instance.gpus)),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # As NVML counts.
        DIRECTOR_VARIABLE: config.mark(instance),
    }


def serving_environment(
    config: Config, instance: Instance, environment: Mapping[str, str]
) -> dict[str, str]:
    """The settings with which `triton-serve` would start it."""
    given = {**environment, **instance.variables}
    kept = {name: value for name, value in given.items() if not name.startswith(WITHHELD)}
    return kept | _own_variables(config, instance)


def flags(config: Config, instance: Instance) -> list[str]:
    directory = instance.socket_address
    on_sockets = socket_flags(directory, PROTOCOLS) if directory else []
    tickets = ticket_flags(Invocation(instance.flags))
    return [f"--model-repository={config.stock}", *instance.flags, *tickets, *on_sockets]


@cache
def _known_flags(server: Path) -> list[str]:
    return re.findall(
        r"(?m)^ +(--[\w-]+)", Command([server, "--help"], {}).attempt(HELP_SECONDS)[1]
    )


def _flag_faults(words: Sequence[str], server: Path) -> Iterator[str]:
    """Triton takes any start of a flag's name for the whole."""
    known = _known_flags(server)
    for before, word in pairwise(["=", *words]):
        name, is_value = word.partition("=")[0], before.startswith("--") and "=" not in before
        is_known = name.startswith("--") and any(flag.startswith(name) for flag in known)
        if known and not (is_known or (is_value and not word.startswith("--"))):
            fix = " Write each as --name=value." if " " in name else did_you_mean(name, known)
            yield f"Triton has no flag {shown(name)}.{fix or ' See tritonserver --help.'}"


def note_faults(
    config: Config,
    instance: Instance,
    server: Callable[[], Path],
    check_settings: Callable[[Mapping[str, str]], None],
) -> None:
    """Those of its own flags and variables, which the file then raises."""
    file, key = config.source, ("instances", instance.name)
    for fault in _flag_faults(instance.flags, server()) if instance.flags else ():
        file.fault((*key, "flags"), fault)
    for name in instance.variables:
        if name in _own_variables(config, instance) or name.startswith(WITHHELD):
            file.fault((*key, "env", name), "the director decides this for an instance. Remove it.")
    try:
        check_settings(instance.variables)
    except Error as error:
        for line in describe(error):
            file.fault((*key, "env"), line)


def _divert_output(config: Config, instance: Instance, style: Style) -> None:
    """Everything goes to its log file. Our own lines also stay on stderr, with its name."""
    config.logs.mkdir(exist_ok=True)
    package, console = logging.getLogger("triton_runtime"), os.fdopen(os.dup(STDERR), "w")
    handler = logging.StreamHandler(console)
    handler.setFormatter(Formatter(style, console.fileno(), f"{instance.name}: "))
    with config.log_of(instance.name).open("ab") as file:
        for descriptor in (STDOUT, STDERR):
            os.dup2(file.fileno(), descriptor)
    package.addHandler(handler)


def run(config: Config, instance: Instance, request: Request) -> None:
    """`request` is from its `serving_environment` and `flags`."""
    host_checks.take_over(config, instance)
    config.stock.mkdir(exist_ok=True)
    if instance.sockets:
        socket_directory.prepare(instance.sockets)
    host_checks.require_ports(config, [instance], has_router=False)
    host_checks.require_gpus(config, [instance], request.gpus, request.environment)
    command, wanted = make_plan(request).command, partial(wanted_on, config, instance.name)
    _divert_output(config, instance, request.installation.settings.log_style)
    arguments = list(map(str, command.arguments))
    Supervisor(arguments, request.starting, command.environment or {}, wanted=wanted).run()
