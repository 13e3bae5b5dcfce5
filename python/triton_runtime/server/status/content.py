"""The content hash of what a server has loaded, which may not be what the repository has now."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from psutil import Process

from triton_runtime.base.errors import Error
from triton_runtime.base.files import stamp
from triton_runtime.base.walk import with_steps
from triton_runtime.host import launch, processes
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.stubs import Stub
from triton_runtime.models.store.digests import Digests
from triton_runtime.models.store.manifest import manifests_of, walk
from triton_runtime.models.store.models import ModelStore
from triton_runtime.server.live.health import Health
from triton_runtime.server.live.supervisor_state import SupervisorState

# A probe must be quick. What it hashes is remembered, so the next one gets further.
HASHING_BYTES = 256 * 2**20
REMEMBERED_SECONDS = 60

Hashed = tuple[str | None, bool]
"""The hash if we can know it, and whether the repository has changed since the load."""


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
        digests: Digests,
        flags: Invocation,
        server: Process | None,
        models: Sequence[Health],
    ) -> None:
        self._caches = (digests, store.digests)
        self._flags, self._server = flags, server
        self._launch = launch.Launch.of(server) if server else None
        self._steps = {m.name: [name for name, _ in m.steps] for m in models if m.steps}
        self._models, self.loads = models, SupervisorState.of(server).loads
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

    def _stub(self, name: str) -> Stub | None:
        """The newest. After a failed update, that could be one from another attempt."""
        own = [model for model in self._models if model.name == name]
        choose = min if any(model.failed_update for model in own) else max
        running = (stub for model in own for stub in model.stubs)
        return choose(
            running, key=lambda stub: processes.started_at(stub.process.pid), default=None
        )

    def loaded_at(self, name: str) -> float | None:
        """None where we must assume that Triton has followed the repository."""
        if self._flags.control_mode == "none" and self._server:
            return self._launch.at if self._launch else processes.started_at(self._server.pid)
        if stub := self._stub(name):
            return processes.started_at(stub.process.pid)
        has_failed = any(m.failed_update for m in self._models if m.name == name)
        return self.loads.get(name, 0 if has_failed else None)

    def _loaded_path(self, name: str) -> Path:
        return ((stub := self._stub(name)) and stub.directory) or self._path(name)

    def _hash(self, name: str, path_of: Callable[[str], Path]) -> str:
        return manifests_of(name, path_of, self._steps_of, self._digest)[name].sha256

    def _differs(self, name: str, path: Path) -> bool:
        """A link further along the way may have been pointed at older files."""
        at, stub = self.loaded_at(name), self._stub(name)
        has_moved = stub and stub.directory and stub.directory != path.resolve()
        return bool(has_moved) or (at is not None and _changed_at(path) > at)

    def _has_changed(self, name: str, path_of: Callable[[str], Path]) -> bool:
        return any(self._differs(one, path_of(one)) for one in with_steps([name], self._steps_of))

    def is_outdated(self, name: str) -> bool:
        """Whether its own files have changed since the load, whatever its steps' have done."""
        with suppress(Error, OSError):
            return self._differs(name, self._path(name))
        return False

    def stored(self, name: str, steps_of: Callable[[str], Sequence[str]]) -> str | None:
        """The hash of what the repository has now, if we can know it."""
        with suppress(Error, OSError):
            return manifests_of(name, self._path, steps_of, self._digest)[name].sha256
        return None

    def _remembered(self, model: Health, sha256: str | None = None) -> str | None:
        """For as long as the stub lives, since an edit in place leaves nothing to hash."""
        if (stub := self._stub(model.name)) is None:
            return sha256
        key = f"stub:{stub.process.pid}:{stub.process.create_time():.0f}"
        if sha256:
            self._caches[0].set(key, sha256)
        return self._caches[0].get(key)

    def _earlier(self, model: Health) -> str | None:
        with suppress(Error, OSError):
            if not self._has_changed(model.name, self._loaded_path):
                return self._hash(model.name, self._loaded_path)
        return self._remembered(model)

    def served(self, model: Health) -> Hashed:
        if not model.is_loaded:
            return None, False
        is_fixed = self._launch and self._flags.control_mode == "none"
        at_start = self._launch.content.get(model.name) if self._launch and is_fixed else None
        with suppress(Error, OSError):
            if self._has_changed(model.name, self._path):
                return at_start or self._earlier(model), True
            return self._remembered(model, self._hash(model.name, self._path)), False
        return at_start, False


class ContentHashes:
    """For a process that is asked far more often than a model changes. Its calls may block."""

    def __init__(self, store: ModelStore, digests: Digests) -> None:
        self._store, self._digests = store, digests
        self._known: dict[object, tuple[float, Hashed]] = {}
        self._looking = threading.Lock()

    def _contents(
        self, flags: Sequence[str], server: Process | None, models: Sequence[Health]
    ) -> Contents:
        self._store.digests.reread()
        return Contents(self._store, self._digests, Invocation(flags), server, models)

    def in_server(self, server: Process, models: Sequence[Health]) -> Contents:
        return self._contents(processes.seen(server.cmdline, []), server, models)

    def in_repositories(self, repositories: Sequence[Path]) -> Contents:
        return self._contents([f"--model-repository={path}" for path in repositories], None, ())

    def of(
        self, server: Process | None, models: Sequence[Health], seconds: float = REMEMBERED_SECONDS
    ) -> list[tuple[Health, Hashed]]:
        """What is said of a model may be `seconds` old, unless it has been loaded again."""
        if server is None:
            return []
        contents = self.in_server(server, models)
        stubs = {model.name: tuple(stub.process for stub in model.stubs) for model in models}
        found = []
        with self._looking:
            now = time.monotonic()
            recent = now - REMEMBERED_SECONDS
            self._known = {key: known for key, known in self._known.items() if known[0] > recent}
            for model in models:
                parts = (stubs.get(name) for name in (model.name, *dict(model.steps)))
                loaded_at = contents.loads.get(model.name)
                key = server, model.name, model.version, model.state, loaded_at, *parts
                if key not in self._known or self._known[key][0] < now - seconds:
                    self._known[key] = now, contents.served(model)
                found.append((model, self._known[key][1]))
        return found
