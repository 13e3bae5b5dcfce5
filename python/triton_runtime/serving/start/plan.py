"""From the settings and the repository to the command that will serve it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from triton_runtime.base.errors import Error, Problems, raise_any
from triton_runtime.base.process import Command
from triton_runtime.host import credentials, driver, private, releases, stubs
from triton_runtime.host.installation import Installation
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.ports import Endpoint, UnixEndpoint, any_exposed, endpoint_of, endpoints_of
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
from triton_runtime.serving.start.view import loaded_at_start, repository_to_serve, snapshot_of
from triton_runtime.settings import Access, Gateway, Gpus, Listening, Preflight, Server, Starting
from triton_runtime.settings.serving import OPEN_METRICS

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
    always_restricts: bool = False
    """Whether the administration APIs are closed even on loopback with no key."""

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
    if request.listening.needs_gateway and not request.is_supervised:
        yield (
            "API keys, TLS and TRITON_OPEN_METRICS_PORT need the gateway, which runs only under "
            "the supervisor. Unset them, or unset TRITON_SERVE_SUPERVISE."
        )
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


def _own_endpoints(invocation: Invocation, request: Request) -> list[Endpoint]:
    """Return every port that will be opened, by Triton or by the gateway."""
    problems, endpoints, listening = Problems(), invocation.endpoints, request.listening
    if listening.open_metrics_port and request.is_supervised:
        own = endpoint_of(listening, OPEN_METRICS)
        same = replace(own, protocol="metrics")
        endpoints = [*(endpoint for endpoint in endpoints if endpoint != same), own]
    if listening.has_gateway:
        endpoints.append(endpoint_of(listening, "openai"))
    on_ports = [endpoint for endpoint in endpoints if not isinstance(endpoint, UnixEndpoint)]
    for one, other in combinations(on_ports, 2):
        if one.port == other.port:
            names = f"--{one.protocol}-port and --{other.protocol}-port"
            problems.add(f"{names} are both {one.port}. Give each its own.")
    problems.raise_any()
    return endpoints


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


def _held_by_gateway(request: Request, endpoints: Sequence[Endpoint]) -> list[Endpoint]:
    """Return all of the ports, or else none. Only on loopback with no key may Triton have them."""
    ports = [endpoint for endpoint in endpoints if not isinstance(endpoint, UnixEndpoint)]
    listening, has_admin_key = request.listening, request.access.key or request.access.key_file
    is_wanted = listening.has_gateway or listening.needs_gateway or has_admin_key
    return ports if request.is_supervised and (is_wanted or any_exposed(ports)) else []


def _is_restricted(request: Request, invocation: Invocation, has_gateway: bool) -> bool:
    """Return whether the administration APIs must ask for the admin key."""
    ports, settings = access.serving_ports(invocation), request.access
    has_key = settings.key or settings.key_file or (has_gateway and request.listening.has_api_key)
    is_wanted = has_key or request.always_restricts or any_exposed(ports)
    return bool(ports and settings.restrict and is_wanted)


def _closing(
    request: Request, invocation: Invocation, version: Version, has_gateway: bool
) -> Iterator[str]:
    """Yield the flags that close APIs. Behind the gateway, Triton is not told the key."""
    access.warn_of_vulnerabilities(invocation, version)
    if _is_restricted(request, invocation, has_gateway):
        key = access.closing_key(request.access, request.store, request.is_dry_run)
        yield from access.access_flags(invocation, None if has_gateway else key, version)


def _sockets(
    request: Request, invocation: Invocation, held: Sequence[Endpoint]
) -> tuple[Sockets, list[str]]:
    """Move to Unix sockets what only our own processes may reach. Also returns those flags."""
    needed = ["metrics"] if request.is_supervised else []
    if held:
        needed = ["http", "grpc", "metrics"]
    present = {endpoint.protocol: endpoint for endpoint in invocation.endpoints}
    moved = []
    for protocol in needed:
        if protocol not in present or (held and not isinstance(present[protocol], UnixEndpoint)):
            moved.append(protocol)
    directory = private.unused_path() if moved else None
    flags = socket_flags(directory, moved) if directory else []
    if not held:
        return Sockets(directory), flags
    if invocation.is_on("--grpc-use-ssl", False):
        fix = "Remove it, and set TRITON_TLS_CERT_FILE and TRITON_TLS_KEY_FILE."
        raise Error(f"the gateway holds the gRPC port, so --grpc-use-ssl cannot apply. {fix}")
    flags = [*stubs.ticket_flags(invocation), *flags]
    # Only in explicit mode can the supervisor replace one model alone.
    if is_fixed := invocation.control_mode == "none":
        flags = ["--model-control-mode=explicit", "--load-model=*", *flags]
    is_restricted = _is_restricted(request, invocation, has_gateway=True)
    return Sockets(directory, held, is_restricted, is_fixed), flags


def _triton(request: Request) -> tuple[list[str], list[Endpoint], stub.StubNeeds | None, Sockets]:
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
    models = _every_model(checked, flags, request.has_fixed_models)
    endpoints = _own_endpoints(invocation, request)
    held = _held_by_gateway(request, endpoints)
    exclusive = [one for one in endpoints if not invocation.shares_port(one.protocol)]
    ours += _closing(request, invocation, version, has_gateway=bool(held))
    ours += _tuning_flags(request, models, invocation)

    shared_bytes = _shared_bytes(invocation, loaded_at_start(checked, flags) if checked else [])
    uses_stub = stub.is_installed(backends) and _may_use_stub(models)
    if trial and not uses_stub:
        trial.exception()  # Its verdict is of no use, but the server must not inherit its child.
    needs = stub.StubNeeds(trial, shared_bytes) if uses_stub else None
    sockets, last = _sockets(request, invocation, held)
    return [*ours, *request.extra, *last], exclusive, needs, sockets


def _frontend(request: Request) -> tuple[list[str], list[Endpoint], None, Sockets]:
    endpoints = endpoints_of(request.listening)
    options = request.listening, request.server, request.gateway.tokenizer
    ours = list(frontend_arguments(*options, request.selection, request.environment))
    if any_exposed(endpoints):
        log.warning("NVIDIA's frontend cannot close KServe's administration APIs to other hosts.")
    return [*ours, *request.extra], endpoints, None, Sockets()


def make_plan(request: Request) -> Plan:
    raise_any(_problems(request))
    if request.is_supervised:
        credentials.require_usable(request.listening)
    describe = _frontend if request.runs_nvidias_frontend else _triton
    arguments, endpoints, needs, sockets = describe(request)
    libraries = driver.find_libraries(request.gpus.library_path)
    exposed = driver.expose(libraries, request.installation.cache()) if libraries else None
    environment = server_environment(request.environment, request.backends, exposed)
    packages, release = request.installation.packages, request.installation.release
    environment = releases.mark(environment, packages, release)
    homes = find_target(request.installation).homes if libraries else {}
    return Plan(Command(arguments, sockets.mark(environment)), endpoints, libraries, homes, needs)
