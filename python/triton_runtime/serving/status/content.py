"""The content hash of what a server has loaded, which may not be what the repository has now."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from psutil import Process

from triton_runtime.base.errors import Error
from triton_runtime.base.files import stamp
from triton_runtime.base.walk import with_steps
from triton_runtime.host import launch, processes
from triton_runtime.host.invocation import Invocation
from triton_runtime.models.store.digests import Digests
from triton_runtime.models.store.manifest import manifests_of, walk
from triton_runtime.models.store.models import ModelStore
from triton_runtime.models.store.selection import Selection
from triton_runtime.serving.live.health import Health

# A probe must be quick. What it hashes is remembered, so the next one gets further.
HASHING_BYTES = 256 * 2**20


def _changed_at(model: Path) -> float:
    """A file's ctime also moves when the store links it elsewhere, and its mtime can be set."""
    times = [model.lstat().st_ctime, model.stat().st_ctime]
    for _, entry in walk(model):
        found = entry.stat()
        times.append(found.st_ctime if entry.is_dir() else min(found.st_mtime, found.st_ctime))
    return max(times)


class Contents:
    def __init__(
        self,
        store: ModelStore,
        selection: Selection,
        flags: Invocation,
        server: Process | None,
        models: Sequence[Health],
    ) -> None:
        self._caches = (Digests(selection.state_file(".digests.json")), store.digests)
        self._flags, self._server = flags, server
        self._launch = launch.Launch.of(server) if server else None
        self._steps = {m.name: [name for name, _ in m.steps] for m in models if m.steps}
        self._models = models
        self._allowance = HASHING_BYTES

    def _path(self, name: str) -> Path:
        base = Path(processes.seen(self._server.cwd, "/") if self._server else "/")
        places = (base / repository / name for repository in self._flags.repositories)
        if found := next(filter(Path.is_dir, places), None):
            return found
        raise Error(f"{name} is not in a local repository")

    def _digest(self, file: Path) -> str:
        status = file.stat()
        for cache in self._caches:
            if known := cache.get(stamp(status)):
                return known
        if status.st_size > self._allowance:
            raise Error(f"{file} would take too long to hash")
        self._allowance -= status.st_size
        return self._caches[0].rehash(file)

    def _steps_of(self, name: str) -> list[str]:
        return self._steps.get(name, [])

    def _loaded_at(self, name: str) -> float | None:
        """None where we must assume that Triton has followed the repository."""
        if self._flags.control_mode == "none" and self._server:
            return self._launch.at if self._launch else processes.started_at(self._server.pid)
        if self._flags.control_mode == "explicit":
            own = (stub for model in self._models if model.name == name for stub in model.stubs)
            return max((processes.started_at(stub.process.pid) for stub in own), default=None)
        return None

    def _is_stale(self, name: str) -> bool:
        loaded_at = self._loaded_at(name)
        return loaded_at is not None and _changed_at(self._path(name)) > loaded_at

    def served(self, model: Health) -> tuple[str | None, bool]:
        """The hash if we can know it, and whether the repository has changed since the load."""
        if not model.is_loaded:
            return None, False
        is_fixed = self._launch and self._flags.control_mode == "none"
        at_start = self._launch.content.get(model.name) if self._launch and is_fixed else None
        with suppress(Error, OSError):
            if any(map(self._is_stale, with_steps([model.name], self._steps_of))):
                return at_start, True
            manifests = manifests_of(model.name, self._path, self._steps_of, self._digest)
            return manifests[model.name].sha256, False
        return at_start, False

    def save(self) -> None:
        with suppress(Error, OSError):
            self._caches[0].save()
