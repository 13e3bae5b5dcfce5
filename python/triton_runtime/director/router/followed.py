"""The director's file, as the router follows it."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.files import stamp
from triton_runtime.director.config import DEFAULTS_FILE, Config
from triton_runtime.director.last_good import DirectorFile, fault_text
from triton_runtime.director.router.member import in_thread
from triton_runtime.director.toml_file import Faults
from triton_runtime.gateway.failures import ApiError

log = logging.getLogger(__name__)


class FollowedFile:
    def __init__(self, file: DirectorFile, config: Config) -> None:
        self._file, self._stamps, self._reading = file, [""], asyncio.Lock()
        self.config = config
        """As at the start, but for the profiles and the sources, which need no restart."""
        self.newest = config
        self.fault: Error | OSError | None = None

    @property
    def problem(self) -> str | None:
        return fault_text(self.fault) if self.fault else None

    def _stamps_now(self) -> list[str]:
        files = self.config.file, self.config.file.parent / DEFAULTS_FILE
        with suppress(OSError):
            return [stamp(file.stat()) for file in files if file.exists()]
        return []

    async def refresh(self) -> None:
        """A fault may be in what the file names, so then it is read even if it has not changed."""
        async with self._reading:
            if self._stamps == (stamps := self._stamps_now()) and not self.fault:
                return
            before, self._stamps = self.problem, stamps
            try:
                self.newest, self.fault = await in_thread(self._file.current)
            except (Error, OSError) as fault:
                self.fault = fault
            if self.problem != before:
                log.warning("%s", self.problem or f"{self.config.file} has no fault now.")
            followed = ("profiles", "sources", "adds_installed")
            self.config = replace(self.config, **{n: getattr(self.newest, n) for n in followed})

    def require_sound(self, profile: str | None = None) -> None:
        """A fault matters to a profile if it is in that one, or may be what hides it."""
        is_in_it = isinstance(self.fault, Faults) and self.fault.touches(
            ("profiles", profile or "")
        )
        if self.fault and (is_in_it or profile not in self.config.profiles):
            raise ApiError(400, "\n".join(describe(self.fault)))

    def require_running(self, instance: str) -> None:
        """Raises unless the file has it on the GPUs and the ports that it was started with."""
        if self.newest.instances.get(instance) != self.config.instances.get(instance):
            fix = "Stop the whole director, and start it again."
            raise ApiError(409, f"The instance {instance} has changed. {fix}")
