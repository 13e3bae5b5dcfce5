"""The deployment file, as a running gateway follows it."""

import asyncio
import logging
from dataclasses import replace

from triton_runtime.base.errors import Error
from triton_runtime.base.process import in_thread
from triton_runtime.base.watching import ChangeDetector, stamps_of
from triton_runtime.deployment import Deployment, Mode
from triton_runtime.deployment.last_good import DeploymentFile, fault_text
from triton_runtime.deployment.locations import DEFAULTS_FILE
from triton_runtime.server.model_set import ModelSet

log = logging.getLogger(__name__)

# The parts of a deployment that can change with no restart.
LIVE_FIELDS = ("sources", "models", "profiles", "load_on_demand", "idle_seconds", "load_seconds")


class FollowedFile:
    """Gives the model set each sound edit of the file. With no file it does nothing."""

    def __init__(self, file: DeploymentFile | None, models: ModelSet) -> None:
        self._file, self._models, self._reading = file, models, asyncio.Lock()
        self.paths = [file.path, file.path.parent / DEFAULTS_FILE] if file else []
        self._changes = ChangeDetector(lambda: stamps_of(self.paths), starts_changed=True)
        self.newest: Deployment = models.deployment
        """With the edits that wait for a restart."""
        self.fault: Error | OSError | None = None

    @property
    def problem(self) -> str | None:
        return fault_text(self.fault) if self.fault else None

    @property
    def needs_restart(self) -> bool:
        return self.newest != self._models.deployment

    async def refresh(self) -> None:
        """Read the file if it has changed, or has a fault, which may be in what it names."""
        async with self._reading:
            if self._file is None or not (self._changes.has_changed() or self.fault):
                return
            before = self.problem
            try:
                self.newest, self.fault = await in_thread(self._file.current)
            except (Error, OSError) as fault:
                self.fault = fault
            if self.problem != before and self.newest.mode is Mode.DIRECTOR:
                log.warning("%s", self.problem or f"{self._file.path} has no fault now.")
            live = {name: getattr(self.newest, name) for name in (*LIVE_FIELDS, "file")}
            self._models.deployment = replace(self._models.deployment, **live)
