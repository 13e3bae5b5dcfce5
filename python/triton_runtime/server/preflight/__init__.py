"""Making sure that a server can start: its ports, the GPUs, the Python stub and shared memory."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.text import Json
from triton_runtime.host import stubs
from triton_runtime.host.driver import find_libraries
from triton_runtime.host.installation import Installation
from triton_runtime.host.ports import Endpoint, endpoints_of
from triton_runtime.host.target import find_target
from triton_runtime.models.assemble.backends import backends_to_serve
from triton_runtime.server.preflight import gpu, lock, stub
from triton_runtime.server.preflight.reclaim import Occupants, find_occupants, reclaim
from triton_runtime.server.preflight.stub import StubNeeds
from triton_runtime.settings import Gpus, Listening, Preflight

log = logging.getLogger(__name__)

JSON_AND_COMMAND = "TRITON_PREFLIGHT_JSON keeps stdout for itself. Unset it to run a command."


@dataclass(frozen=True)
class Checks:
    settings: Preflight
    gpus: Gpus
    endpoints: Sequence[Endpoint]
    driver: Mapping[str, Path]
    backends: Mapping[str, Path]
    stub_needs: StubNeeds | None
    """None if no model will run in the stub."""
    environment: Mapping[str, str]

    @classmethod
    def of_host(
        cls,
        settings: Preflight,
        gpus: Gpus,
        listening: Listening,
        installation: Installation,
        environment: Mapping[str, str],
    ) -> "Checks":
        """For a server whose command line we don't know."""
        endpoints, backends = endpoints_of(listening), installation.packages / "backends"
        # A pip install has no Python backend until it is assembled, and of two either may.
        if installation.wheel or installation.settings.backend_directory or installation.homes[1:]:
            backends = backends_to_serve(installation) or backends
        target, driver = find_target(installation), find_libraries(gpus.library_path)
        trial = stub.begin_trial(backends, target.version, settings, environment)
        needs = StubNeeds(trial) if stub.is_installed(backends) else None
        return cls(settings, gpus, endpoints, driver, target.homes, needs, environment)

    @property
    def _may_signal(self) -> bool:
        return not (self.settings.dry_run or self.settings.check_only)

    def _reclaim(self, occupants: Occupants) -> list[int]:
        reclaim(occupants, self.endpoints, self.settings)
        return occupants.pids

    def _clear_the_way(self, stopped: list[int]) -> Json:
        """With the lock held."""
        if self._may_signal:
            if occupants := find_occupants(self.endpoints, self.settings):
                stopped = sorted({*stopped, *self._reclaim(occupants)})
            stubs.sweep(self.settings.grace)
        # Only now, since the old server may have filled both.
        if self.stub_needs and (warning := stub.shared_memory_warning(self.stub_needs)):
            log.warning("%s", warning)
        gpus = gpu.check(self.gpus, self.driver, self.backends, self.environment)

        ports = [endpoint.port for endpoint in self.endpoints]
        log.info("ports %s are free", ", ".join(map(str, ports)) or "(none)")
        done = {"action": "stopped", "dry_run": False, "pids": stopped}
        return {"status": "ok", **(done if stopped else {"action": "noop"}), "ports": ports, **gpus}

    def run(self) -> Json:
        """With the `lifetime` scope, this process and any that it becomes keep the lock."""
        path = lock.path_for(self.settings, self.endpoints)
        descriptor = lock.open_lock(path)
        occupants = find_occupants(self.endpoints, self.settings)
        if self.stub_needs and self.stub_needs.trial:
            self.stub_needs.trial.result()
        if occupants and not self._may_signal:
            log.info("would stop %s", occupants)
            return {"status": "ok", "action": "would_stop", "dry_run": True, "pids": occupants.pids}

        # A server that has opened its ports is past its start, which is what the lock protects.
        stopped = self._reclaim(occupants) if occupants.hold(path) else []
        lock.acquire(descriptor, path)
        report = self._clear_the_way(stopped)
        if self.settings.lock_scope == "lifetime":
            os.set_inheritable(descriptor, True)
        else:
            os.close(descriptor)
        return report

    def lets_command_run(self, report: Json) -> bool:
        return not (self.settings.check_only or report["action"] == "would_stop")
