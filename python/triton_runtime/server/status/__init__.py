"""What a running server is serving, and whether each model can really answer."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from psutil import Process

from triton_runtime import client
from triton_runtime.base.errors import Error
from triton_runtime.client.http import Restricted
from triton_runtime.host import admin_key, launch, processes
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.ports import endpoint_of, endpoints_of
from triton_runtime.host.releases import StartedFrom
from triton_runtime.models.store.digests import Digests
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.selection import Selection
from triton_runtime.server.live import health
from triton_runtime.server.live.health import Health
from triton_runtime.server.live.supervisor_state import SupervisorState
from triton_runtime.server.status.content import Contents
from triton_runtime.server.status.report import ModelStatus, ServerStatus, Status
from triton_runtime.settings import Access, Listening, Server, load


def _expected(models: Sequence[Health], flags: Invocation, chosen: str | None) -> set[str]:
    """The models that the server was told to serve."""
    if not flags.loads_all:
        return set(flags.values("--load-model") or filter(None, [chosen]))
    # One that was there at the start, and has no version, would have stopped the server.
    ignores_new = flags.control_mode != "poll" and flags.exits_on_error
    return {model.name for model in models if model.version or not ignores_new}


def _worth_showing(models: Sequence[Health], expected: set[str]) -> Iterator[tuple[Health, bool]]:
    """Each with whether it must answer. Triton also lists every version that it has dropped."""
    for name in sorted(expected | {model.name for model in models}):
        versions = [model for model in models if model.name == name]
        shown = [model for model in versions if model.state != health.NOT_LOADED]
        has_loaded = any(model.is_loaded for model in shown)
        for model in shown or [Health(name, None, health.NOT_LOADED)]:
            yield model, model.is_loaded or (name in expected and not has_loaded)


def _update_problem(model: Health, is_stale: bool, flags: Invocation) -> str | None:
    """Only a supervisor, which reads Triton's log, knows the cause."""
    if model.failed_update and is_stale:
        return f"its update failed to load: {model.failed_update}"
    if is_stale and flags.control_mode == "poll":
        return "its update failed to load, or is not loaded yet. Triton's log says which"
    return None


@dataclass(frozen=True)
class Inquiry:
    listening: Listening
    access: Access
    server: Server
    selection: Selection
    store: ModelStore

    def _flags(self, process: Process | None) -> Invocation:
        """The server's own, or else those that our settings would give it."""
        assumed = [
            f"--model-control-mode={self.server.control_mode}",
            f"--model-repository={self.selection.repository}",
        ]
        return Invocation(processes.seen(process.cmdline, assumed) if process else assumed)

    def _models(
        self,
        models: Sequence[Health],
        process: Process | None,
        flags: Invocation,
        supervisor_state: SupervisorState,
    ) -> Iterator[ModelStatus]:
        own = launch.environment_of(process) if process else {}
        chosen = own.get("TRITON_MODEL") if own else self.selection.model
        digests = Digests(self.selection.state_file(".digests.json"))
        contents = Contents(self.store, digests, flags, process, models)
        expected = (
            _expected(models, flags, chosen)
            if supervisor_state.wanted is None
            else supervisor_state.wanted
        )
        for model, is_expected in _worth_showing(models, set(expected)):
            sha256, is_stale = contents.served(model)
            version = int(model.version) if model.version else None
            problem = model.problem or _update_problem(model, is_stale, flags)
            repairs = (
                sum(r.counts.values()) if (r := supervisor_state.repairs.get(model.name)) else 0
            )
            yield ModelStatus(
                model.name, version, sha256, is_stale, is_expected, model.state, problem, repairs
            )
        with suppress(Error, OSError):
            digests.save()

    def run(self) -> Status:
        ports = endpoints_of(self.listening)
        if self.listening.has_gateway:  # It may have the only port that is open.
            ports.append(replace(endpoint_of(self.listening, "openai"), protocol="http"))
        endpoint = client.control_endpoint(ports)
        process = launch.find_server(endpoint)
        flags, supervisor = self._flags(process), process and launch.supervisor_of(process)
        # Anyone can read a key in a command line. Only its owner can read its variables, or use it.
        variables = launch.environment_of(process) if process else {}
        keys = admin_key.headers(self.access, self.store.root)
        control = client.connect(endpoint, flags if variables else Invocation([]), keys)
        url, supervisor_state = control.url(), SupervisorState.of(process)
        if (
            variables and flags.endpoints and endpoint not in flags.endpoints
        ):  # It is the gateway's.
            if endpoint.protocol == "http":
                url = client.gateway_url(
                    load(Listening, variables, checks_conflicts=False), endpoint.host, endpoint.port
                )
            control = client.connect(endpoint := client.control_endpoint(flags.endpoints), flags)
        started = StartedFrom.of(process) if process else None
        server = ServerStatus(
            url,
            "up",
            pid=process.pid if process else None,
            supervisor_pid=supervisor.pid if supervisor else None,
            control_mode="none" if supervisor_state.has_fixed_models else flags.control_mode,
            restarts=supervisor_state.restarts if supervisor else None,
            release=started.release if started else None,
            installed_release=started.installed if started else None,
        )
        try:
            server = replace(server, version=control.version())
            models = health.survey(control, process)
        except Restricted:
            problem = "it wants a key. Set TRITON_ADMIN_KEY or TRITON_ADMIN_KEY_FILE"
            return Status(replace(server, problem=problem), [])
        except Error as error:
            if process and not endpoint.listeners():
                return Status(replace(server, state="starting", problem="it is loading models"), [])
            return Status(replace(server, state="down", problem=str(error)), [])
        if flags.loads_all and not any(model.version for model in models):
            server = replace(server, problem="it has loaded no model")
        found = list(self._models(models, process, flags, supervisor_state))
        return Status(server, found, has_pool=supervisor_state.wanted is not None)
