"""From the settings and the repository to the command that will serve it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from triton_runtime.base.errors import Problems, raise_any
from triton_runtime.base.process import Command
from triton_runtime.host import credentials, driver, private, releases, stubs
from triton_runtime.host.installation import Installation
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.ports import Endpoint, UnixEndpoint, endpoint_of, endpoints_of
from triton_runtime.host.sockets import Sockets, socket_flags
from triton_runtime.host.target import find_target
from triton_runtime.models.store.selection import Selection
from triton_runtime.repository.backends import backend_of
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import Repository
from triton_runtime.repository.target import Version
from triton_runtime.serving.preflight import JSON_AND_COMMAND, stub
from triton_runtime.serving.start import access
from triton_runtime.serving.start.command import server_arguments, server_environment
from triton_runtime.serving.start.openai import frontend_arguments
from triton_runtime.serving.start.view import loaded_at_start, repository_to_serve
from triton_runtime.settings import Access, Gateway, Gpus, Listening, Preflight, Server, Starting

log = logging.getLogger(__name__)

AUTO_COMPLETE_OFF = "--disable-auto-complete-config"
POOL_OPTION, SMALL_POOL = "thread-pool-size", 4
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
    has_fixed_models: bool = False
    """Whether only the models that are there now will be loaded, whatever the control mode."""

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
    endpoints: Sequence[Endpoint]
    """Those that the server must have to itself."""
    driver: Mapping[str, Path]
    backends: Mapping[str, Path]
    """Empty with no driver, since they are only to be held against it."""
    stub_needs: stub.StubNeeds | None


def _problems(request: Request) -> Iterator[str]:
    if request.starting.preflight and request.preflight.as_json and not request.is_dry_run:
        yield JSON_AND_COMMAND
    paths = {"MODEL_REPOSITORY": request.selection.repository, "BACKEND_DIR": request.backends}
    for name, path in paths.items():
        if path and not path.is_dir():
            yield f"TRITON_{name} is {path}, which is not a directory. Correct or unset it."


def _every_model(
    repository: Repository | None, flags: Invocation, is_fixed: bool
) -> list[Model] | None:
    """All that the server will ever load, if we can know that."""
    if repository is None or not (is_fixed or flags.control_mode == "none") or flags.repositories:
        return None
    return [model for model in repository.models.values() if not model.is_clutter]


def _has_only_our_stubs(models: list[Model]) -> bool:
    """Some run in a stub, and none with code that we did not write."""
    backends = [backend_of(model) for model in models if model.runs_in_stub]
    is_known = all(model.target.backends is not None for model in models)
    is_ours = all(one.uses_stub != "never" and not one.runs_model_code for one in backends)
    return bool(backends) and is_known and is_ours


def _tuning_flags(request: Request, models: list[Model] | None, flags: Invocation) -> Iterator[str]:
    # Auto-complete starts and stops one more stub for each model, which is most of a start.
    is_chosen = flags.values("--strict-model-config") or flags.values(AUTO_COMPLETE_OFF)
    if models and not is_chosen and not any(model.needs_auto_complete for model in models):
        yield AUTO_COMPLETE_OFF
    # Triton keeps 32 threads for each stub, for the calls that a model's code makes to others.
    if models and _has_only_our_stubs(models) and not flags.backend_option(POOL_OPTION):
        yield f"--backend-config=python,{POOL_OPTION}={SMALL_POOL}"
    if request.is_supervised and not flags.backend_option(stubs.REGION_OPTION):
        yield f"--backend-config=python,{stubs.REGION_OPTION}={stubs.REGION_PREFIX}"


def _own_endpoints(invocation: Invocation, listening: Listening) -> list[Endpoint]:
    problems, endpoints = Problems(), invocation.endpoints
    if listening.has_gateway:
        endpoints.append(endpoint_of(listening, "openai"))
        if not invocation.is_on("--allow-grpc", True) or invocation.is_on("--grpc-use-ssl", False):
            problems.add("the gateway needs plain gRPC. Remove your flag that prevents it.")
    on_ports = [endpoint for endpoint in endpoints if not isinstance(endpoint, UnixEndpoint)]
    for one, other in combinations(on_ports, 2):
        if one.port == other.port:
            names = f"--{one.protocol}-port and --{other.protocol}-port"
            problems.add(f"{names} are both {one.port}. Give each its own.")
    problems.raise_any()
    shared = {name for name in ("http", "grpc") if invocation.is_on(f"--reuse-{name}-port", False)}
    return [endpoint for endpoint in endpoints if endpoint.protocol not in shared]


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


def _closing(request: Request, invocation: Invocation, version: Version) -> Iterator[str]:
    """Behind the gateway, Triton is not told the key, which would show in its command line."""
    access.warn_of_vulnerabilities(invocation, version)
    if access.to_close(invocation, request.access):
        key = access.closing_key(request.access, request.store, request.is_dry_run)
        own = None if request.listening.has_gateway else key
        yield from access.access_flags(invocation, own, version)


def _sockets(request: Request, invocation: Invocation) -> tuple[Sockets, list[str]]:
    """The supervisor needs Triton's metrics and the gateway its HTTP, even if they are off."""
    has_gateway = request.listening.has_gateway
    needed = {"metrics": request.is_supervised, "http": has_gateway}
    absent = [p for p in needed if needed[p] and not invocation.is_on(f"--allow-{p}", True)]
    relayed = access.to_close(invocation, request.access) if has_gateway else []
    if not (protocols := [*absent, *(endpoint.protocol for endpoint in relayed)]):
        return Sockets(), []
    return Sockets(directory := private.unused_path(), relayed), socket_flags(directory, protocols)


def _triton(request: Request) -> tuple[list[str], list[Endpoint], stub.StubNeeds | None, Sockets]:
    installation, path = request.installation, request.selection.repository
    server, version = installation.server(), find_target(installation).version
    flags = Invocation([f"--model-control-mode={request.server.control_mode}", *request.extra])
    backends = Path(flags.last("--backend-directory") or request.backends or STOCK_BACKENDS)
    trial = None
    if request.runs_own_preflight:
        trial = stub.begin_trial(backends, version, request.preflight, request.environment)

    checked = repository_to_serve(path, installation, flags) if request.starting.check else None
    path = checked.path if checked else path
    ours = server_arguments(server, request.listening, request.server, path, request.backends)
    invocation = Invocation([*ours, *request.extra])
    models = _every_model(checked, flags, request.has_fixed_models)
    endpoints = _own_endpoints(invocation, request.listening)
    ours += _closing(request, invocation, version)
    ours += _tuning_flags(request, models, invocation)

    shared_bytes = _shared_bytes(invocation, loaded_at_start(checked, flags) if checked else [])
    uses_stub = stub.is_installed(backends) and _may_use_stub(models)
    if trial and not uses_stub:
        trial.exception()  # Its verdict is of no use, but the server must not inherit its child.
    needs = stub.StubNeeds(trial, shared_bytes) if uses_stub else None
    sockets, last = _sockets(request, invocation)
    return [*ours, *request.extra, *last], endpoints, needs, sockets


def _frontend(request: Request) -> tuple[list[str], list[Endpoint], None, Sockets]:
    endpoints = endpoints_of(request.listening)
    options = request.listening, request.server, request.gateway.tokenizer
    ours = list(frontend_arguments(*options, request.selection, request.environment))
    if not all(endpoint.address.is_loopback for endpoint in endpoints):
        log.warning("NVIDIA's frontend cannot close KServe's administration APIs to other hosts.")
    if request.starting.supervise:
        log.warning("NVIDIA's frontend cannot be supervised, and runs by itself.")
    return [*ours, *request.extra], endpoints, None, Sockets()


def make_plan(request: Request) -> Plan:
    raise_any(_problems(request))
    if request.listening.has_gateway:
        credentials.require_usable(request.listening)
    elif request.listening.certificate or request.listening.openai_key_file:
        log.warning("TLS and API keys are only for the gateway. Set TRITON_OPENAI_FRONTEND=true.")
    describe = _frontend if request.runs_nvidias_frontend else _triton
    arguments, endpoints, needs, sockets = describe(request)
    libraries = driver.find_libraries(request.gpus.library_path)
    exposed = driver.expose(libraries, request.installation.cache()) if libraries else None
    environment = server_environment(request.environment, request.backends, exposed)
    environment = releases.mark(environment, request.installation.packages)
    homes = find_target(request.installation).homes if libraries else {}
    return Plan(Command(arguments, sockets.mark(environment)), endpoints, libraries, homes, needs)
