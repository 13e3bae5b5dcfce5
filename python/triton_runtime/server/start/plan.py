"""From `triton-serve`'s settings and repository to the command that will serve it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import raise_any
from triton_runtime.base.process import Command
from triton_runtime.deployment import Deployment
from triton_runtime.deployment.variables import all_endpoints, from_variables, serving_ports
from triton_runtime.host import credentials, driver, private
from triton_runtime.host.installation import Installation
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.ports import Endpoint, any_exposed, endpoints_of
from triton_runtime.host.target import find_target
from triton_runtime.models.store.selection import Selection
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import Repository
from triton_runtime.repository.target import Version
from triton_runtime.server.preflight import JSON_AND_COMMAND, stub
from triton_runtime.server.start import access
from triton_runtime.server.start.command import launch_environment, server_arguments
from triton_runtime.server.start.openai import frontend_arguments
from triton_runtime.server.start.tuning import one_at_a_time_flags, tuning_flags
from triton_runtime.server.start.view import loaded_at_start, repository_to_serve, snapshot_of
from triton_runtime.settings import Access, Gateway, Gpus, Listening, Preflight, Server, Starting

log = logging.getLogger(__name__)

STOCK_BACKENDS = "/opt/tritonserver/backends"


@dataclass(frozen=True)
class Request:
    listening: Listening
    access: Access
    server: Server
    starting: Starting
    preflight: Preflight
    gpus: Gpus
    gateway: Gateway
    installation: Installation
    selection: Selection
    backends: Path | None
    store: Path
    environment: Mapping[str, str]
    extra: Sequence[str]
    is_dry_run: bool

    @property
    def runs_own_preflight(self) -> bool:
        return self.starting.preflight and not (self.starting.preflight_program or self.is_dry_run)

    @property
    def runs_nvidias_frontend(self) -> bool:
        return self.listening.allow_openai and not self.listening.has_gateway

    @property
    def is_supervised(self) -> bool:
        """Something must be the parent of both the server and the gateway."""
        is_wanted = self.starting.supervise or self.listening.has_gateway
        return is_wanted and not self.runs_nvidias_frontend


@dataclass(frozen=True)
class Plan:
    command: Command
    given: Sequence[str]
    """The command line before the supervisor's flags, from which it derives the same deployment."""
    deployment: Deployment | None
    """None for NVIDIA's OpenAI frontend."""
    endpoints: Sequence[Endpoint]
    """Those that the server must have to itself."""
    driver: Mapping[str, Path]
    backends: Mapping[str, Path]
    """Empty with no driver, since they are only to be held against it."""
    stub_needs: stub.StubNeeds | None


def _problems(request: Request) -> Iterator[str]:
    if request.starting.preflight and request.preflight.as_json and not request.is_dry_run:
        yield JSON_AND_COMMAND
    if request.listening.needs_gateway and not request.is_supervised:
        yield (
            "API keys, TLS and TRITON_OPEN_METRICS_PORT need the gateway, which runs only under "
            "the supervisor. Unset them, or unset TRITON_SERVE_SUPERVISE."
        )
    paths = {"MODEL_REPOSITORY": request.selection.repository, "BACKEND_DIR": request.backends}
    for name, path in paths.items():
        if path and not path.is_dir():
            yield f"TRITON_{name} is {path}, which is not a directory. Correct or unset it."


def _every_model(repository: Repository | None, flags: Invocation) -> list[Model] | None:
    """Return all that the server will ever load, if we can know that."""
    if repository is None or flags.control_mode != "none" or flags.repositories:
        return None
    return [model for model in repository.models.values() if not model.is_clutter]


def _shared_bytes(invocation: Invocation, starting: list[Model]) -> int:
    size = invocation.backend_option("shm-default-byte-size") or ""
    count = sum(
        len(model.served) * max(sum(group.count or 1 for group in model.config.instance_group), 1)
        for model in starting
        if model.runs_in_stub
    )
    return max(count, 1) * (int(size) if size.isdecimal() else stub.REGION_BYTES)


def _may_use_stub(models: list[Model] | None) -> bool:
    return models is None or any(m.runs_in_stub or m.target.backends is None for m in models)


def _closing(
    request: Request, deployment: Deployment, base: Invocation, version: Version
) -> Iterator[str]:
    """Yield the flags that close APIs. Behind the gateway, Triton is not told the key."""
    access.warn_of_vulnerabilities(serving_ports(base), version)
    if deployment.restricts_administration:
        key = access.closing_key(request.access, request.store, request.is_dry_run)
        yield from access.access_flags(base, None if deployment.ports else key, version)


def _triton(
    request: Request,
) -> tuple[list[str], list[Endpoint], stub.StubNeeds | None, Deployment]:
    installation, path = request.installation, request.selection.repository
    server, version = installation.server(), find_target(installation).version
    flags = Invocation([f"--model-control-mode={request.server.control_mode}", *request.extra])
    backends = Path(flags.last("--backend-directory") or request.backends or STOCK_BACKENDS)
    trial = None
    if request.runs_own_preflight:
        trial = stub.begin_trial(backends, version, request.preflight, request.environment)

    snapshot = checked = None
    if not request.is_dry_run:
        snapshot = snapshot_of(path, installation, flags, request.environment)
    if request.starting.check:
        checked = repository_to_serve(path, installation, flags, snapshot)
    path = checked.path if checked else snapshot or path
    ours = server_arguments(server, request.listening, request.server, path, request.backends)
    invocation = Invocation([*ours, *request.extra])
    models, starting = (
        _every_model(checked, flags),
        loaded_at_start(checked, flags) if checked else [],
    )
    state = private.unused_path()

    def deployment_of(arguments: Sequence[str]) -> Deployment:
        settings = request.listening, request.access
        return from_variables(arguments, *settings, state, request.is_supervised)

    endpoints = all_endpoints(invocation, request.listening)
    exclusive = [one for one in endpoints if not invocation.shares_port(one.protocol)]
    ours += _closing(request, deployment_of(invocation.arguments), invocation, version)
    ours += tuning_flags(models, invocation, request.is_supervised)
    ours += one_at_a_time_flags(starting, invocation)

    uses_stub = stub.is_installed(backends) and _may_use_stub(models)
    if trial and not uses_stub:
        trial.exception()  # Its verdict is of no use, but the server must not inherit its child.
    needs = stub.StubNeeds(trial, _shared_bytes(invocation, starting)) if uses_stub else None
    arguments = [*ours, *request.extra]
    return arguments, exclusive, needs, deployment_of(arguments)


def _frontend(request: Request) -> tuple[list[str], list[Endpoint], None, None]:
    endpoints = endpoints_of(request.listening)
    options = request.listening, request.server, request.gateway.tokenizer
    ours = list(frontend_arguments(*options, request.selection, request.environment))
    if any_exposed(endpoints):
        log.warning("NVIDIA's frontend cannot close KServe's administration APIs to other hosts.")
    return [*ours, *request.extra], endpoints, None, None


def make_plan(request: Request) -> Plan:
    raise_any(_problems(request))
    if request.is_supervised:
        credentials.require_usable(request.listening)
    describe = _frontend if request.runs_nvidias_frontend else _triton
    arguments, endpoints, needs, deployment = describe(request)
    libraries = driver.find_libraries(request.gpus.library_path)
    environment = launch_environment(
        request.environment, request.installation, request.backends, libraries
    )
    homes = find_target(request.installation).homes if libraries else {}
    command = Command(deployment.only_instance.flags if deployment else arguments, environment)
    return Plan(command, arguments, deployment, endpoints, libraries, homes, needs)
