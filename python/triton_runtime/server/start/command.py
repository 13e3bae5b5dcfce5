"""The command line and environment that start Triton."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from triton_runtime.base.errors import Error, raise_any
from triton_runtime.base.process import Command, find_program
from triton_runtime.host import driver, releases
from triton_runtime.host.installation import STUB, Installation
from triton_runtime.host.ports import endpoint_of
from triton_runtime.settings import Gpus, Listening, Server

QUIET = {
    **dict.fromkeys(
        ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "VLLM_NO_USAGE_STATS"), "1"
    ),
    "RAY_USAGE_STATS_ENABLED": "0",
}


def _problems(listening: Listening, backends: Path | None) -> Iterator[str]:
    if not (listening.allow_http or listening.allow_grpc or listening.has_gateway):
        yield "TRITON_ALLOW_HTTP and TRITON_ALLOW_GRPC are both false. Allow at least one."
    if not (backends and (backends / "python" / STUB).exists()):
        return
    if not Path("/bin/sh").exists():
        yield "/bin/sh is missing, and Triton needs it to start Python models. Link it to bash."


def _flags(
    listening: Listening, settings: Server, repository: Path, backends: Path | None
) -> Iterator[str]:
    yield f"--model-repository={repository}"
    yield f"--http-port={listening.http_port}"
    yield f"--grpc-port={listening.grpc_port}"
    yield f"--metrics-port={listening.metrics_port}"
    yield f"--model-control-mode={settings.control_mode}"
    yield f"--strict-readiness={str(settings.strict_readiness).lower()}"
    yield f"--log-verbose={settings.log_verbose}"
    if backends:
        yield f"--backend-directory={backends}"
    if not listening.allow_http:
        yield "--allow-http=false"
    if not listening.allow_grpc:
        yield "--allow-grpc=false"
    if not listening.allow_metrics:
        yield "--allow-metrics=false"
    for option in settings.backend_config or ():
        yield f"--backend-config={option}"
    # Triton's HTTP library takes no host name, and spells an IPv6 address unlike its gRPC library.
    for protocol, ipv6 in (("http", "ipv6:{}"), ("grpc", "[{}]"), ("metrics", "ipv6:{}")):
        address = endpoint_of(listening, protocol).address
        yield f"--{protocol}-address={ipv6.format(address) if address.version == 6 else address}"


def _plugins(server: Path) -> Iterator[str]:
    """A server from an image looks for these only in /opt/tritonserver."""
    for flag, name in (("--repoagent-directory", "repoagents"), ("--cache-directory", "caches")):
        if (directory := server.resolve().parent.with_name(name)).is_dir():
            yield f"{flag}={directory}"


def server_arguments(
    server: Path, listening: Listening, settings: Server, repository: Path, backends: Path | None
) -> list[str]:
    raise_any(_problems(listening, backends))
    return [str(server), *_flags(listening, settings, repository, backends), *_plugins(server)]


def server_environment(
    environment: Mapping[str, str], backends: Path | None, exposed: Path | None
) -> dict[str, str]:
    variables = QUIET | dict(environment)
    # Our checks number the GPUs as NVML does. By itself, CUDA would put the fastest first.
    variables["CUDA_DEVICE_ORDER"] = variables.get("CUDA_DEVICE_ORDER") or "PCI_BUS_ID"
    if backends:
        # Triton looks for bash on PATH, and a bare host may have only the one that we bring.
        variables["PATH"] = f"{variables.get('PATH') or os.defpath}:{backends}/python/stub-env/bin"
        if (quoting := backends / "python/stub-env/launcher/quoting.bash").exists():
            variables["BASH_ENV"] = str(quoting)
    if exposed:
        directories = (variables.get("LD_LIBRARY_PATH"), str(exposed))
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, directories))
    return variables


def launch_environment(
    environment: Mapping[str, str],
    installation: Installation,
    backends: Path | None,
    driver_libraries: Mapping[str, Path],
) -> dict[str, str]:
    """Return the environment of a server that lasts: with the driver, and its release's mark."""
    exposed = driver.expose(driver_libraries, installation.cache()) if driver_libraries else None
    variables = server_environment(environment, backends, exposed)
    return releases.mark(variables, installation.packages, installation.release)


def with_driver(
    command: Sequence[str], installation: Installation, gpus: Gpus, environment: Mapping[str, str]
) -> Command:
    """A packaged program, with what the server would get."""
    if not (libraries := driver.find_libraries(gpus.library_path)):
        raise Error("this host has no NVIDIA driver. Run this on the one that will serve.")
    own = "".join(f"{home}/bin:" for home in installation.homes)
    search = {"PATH": own + environment.get("PATH", os.defpath)}
    program = find_program(command[0], search, "the program")
    exposed = driver.expose(libraries, installation.cache())
    return Command([program, *command[1:]], server_environment(environment, None, exposed))
