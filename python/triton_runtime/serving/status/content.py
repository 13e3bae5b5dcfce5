"""The content hash of what a server has loaded, which may not be what the repository has now."""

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
from triton_runtime.serving.live.health import Health

# A probe must be quick. What it hashes is remembered, so the next one gets further.
HASHING_BYTES = 256 * 2**20
REMEMBERED_SECONDS = 60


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

    def _stub(self, name: str) -> Stub | None:
        """The newest. After a failed update, that could be one from another attempt."""
        own = [model for model in self._models if model.name == name]
        choose = min if any(model.failed_update for model in own) else max
        running = (stub for model in own for stub in model.stubs)
        return choose(
            running, key=lambda stub: processes.started_at(stub.process.pid), default=None
        )

    def _loaded_at(self, name: str) -> float | None:
        """None where we must assume that Triton has followed the repository."""
        if self._flags.control_mode == "none" and self._server:
            return self._launch.at if self._launch else processes.started_at(self._server.pid)
        if stub := self._stub(name):
            return processes.started_at(stub.process.pid)
        return 0 if any(m.failed_update for m in self._models if m.name == name) else None

    def _loaded_path(self, name: str) -> Path:
        return ((stub := self._stub(name)) and stub.directory) or self._path(name)

    def _hash(self, name: str, path_of: Callable[[str], Path]) -> str:
        return manifests_of(name, path_of, self._steps_of, self._digest)[name].sha256

    def _has_changed(self, name: str, path_of: Callable[[str], Path]) -> bool:
        times = ((one, self._loaded_at(one)) for one in with_steps([name], self._steps_of))
        return any(at is not None and _changed_at(path_of(one)) > at for one, at in times)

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

    def served(self, model: Health) -> tuple[str | None, bool]:
        """The hash if we can know it, and whether the repository has changed since the load."""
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
    """For metrics, which are asked for far more often than a model changes."""

    def __init__(self, store: ModelStore, digests: Digests) -> None:
        self._store, self._digests = store, digests
        self._known: dict[object, tuple[float, str | None]] = {}

    def of(self, server: Process, models: Sequence[Health]) -> list[str | None]:
        """This may block."""
        now, flags = time.monotonic(), Invocation(processes.seen(server.cmdline, []))
        self._known = {key: known for key, known in self._known.items() if known[0] > now}
        self._store.digests.reread()
        contents = Contents(self._store, self._digests, flags, server, models)
        stubs = {model.name: tuple(stub.process for stub in model.stubs) for model in models}
        keys = [
            (server, m.name, m.version, m.state, stubs[m.name], *(stubs.get(s) for s, _ in m.steps))
            for m in models
        ]
        for key, model in zip(keys, models, strict=True):
            if key not in self._known:
                self._known[key] = now + REMEMBERED_SECONDS, contents.served(model)[0]
        return [self._known[key][1] for key in keys]
