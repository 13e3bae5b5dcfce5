"""The memory of each GPU, or of each Triton that has none, by model and over time."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import psutil

from triton_runtime.base.text import Json
from triton_runtime.host import processes, stubs
from triton_runtime.host.gpus import MIB, Gpu
from triton_runtime.server.pool.group import InstanceSnapshot

HISTORY_SECONDS = 60


class Tenant(NamedTuple):
    place: str
    model: str | None
    """None for Triton itself, with the models of its compiled backends."""
    resident: int


class Gauges:
    def __init__(self) -> None:
        self._models: dict[int, str] = {}
        """By a stub's pid."""
        self._histories = defaultdict[str, deque[tuple[float, int]]](deque)

    def _model_of(self, pid: int) -> str | None:
        """A process that is no stub yet may be about to become one."""
        stub = processes.seen(lambda: stubs.as_stub(psutil.Process(pid)), None)
        return stub.model if stub else None

    def _tenants(self, places: Sequence[InstanceSnapshot]) -> dict[int, Tenant]:
        """By pid. An engine and its workers count for the stub above them."""
        census, below = processes.census(), defaultdict(list)
        for pid, (parent, _) in census.items():
            below[parent].append(pid)
        tenants, known, self._models = {}, self._models, {}

        def claim(pid: int, place: str, model: str | None) -> None:
            tenants[pid] = Tenant(place, model, census[pid][1])
            for child in below[pid]:
                own = model or known.get(child) or self._model_of(child)
                if own and not model:
                    self._models[child] = own
                claim(child, place, own)

        for place in places:
            if place.server and place.server.pid in census and not place.problem:
                claim(place.server.pid, place.name, None)
        return tenants

    def _gauge(
        self, title: str, used: int, parts: Mapping[str | None, int], **more: object
    ) -> Json:
        now, history = time.monotonic(), self._histories[title]
        history.append((now, used))
        while history[0][0] < now - HISTORY_SECONDS:
            history.popleft()
        return {
            "title": title,
            "used": used,
            "parts": sorted((model, mib) for model, mib in parts.items() if model and mib),
            "history": [(round(now - at, 1), mib) for at, mib in history],
            **more,
        }

    def _of_gpu(self, gpu: Gpu, tenants: Mapping[int, Tenant]) -> Json:
        """In a container the driver gives the host's pids, and nothing can be told apart."""
        parts = Counter[str | None]()
        for pid, mib in gpu.processes:
            parts[tenants[pid].model if pid in tenants else None] += mib
        total, free = gpu.memory_total_mib, gpu.memory_free_mib
        used = total - free if total and free is not None else 0
        problem = gpu.fault or (None if total else "It does not report its memory.")
        about = {"detail": gpu.name, "total": total, "problem": problem}
        return self._gauge(f"GPU {gpu.index}", used, parts, is_gpu=True, **about)

    def _of_place(self, place: InstanceSnapshot, tenants: Mapping[int, Tenant], total: int) -> Json:
        sizes = Counter[str | None]()
        for tenant in (one for one in tenants.values() if one.place == place.name):
            sizes[tenant.model] += tenant.resident
        parts = {model: size // MIB for model, size in sizes.items()}
        about = {"detail": "Host memory", "total": total, "problem": place.problem}
        return self._gauge(place.name, sum(parts.values()), parts, is_gpu=False, **about)

    def read(self, places: Sequence[InstanceSnapshot], gpus: Sequence[Gpu]) -> Iterator[Json]:
        """Figures are in MiB. This may block."""
        tenants, total = self._tenants(places), psutil.virtual_memory().total // MIB
        yield from (self._of_gpu(gpu, tenants) for gpu in gpus)
        on_host = (place for place in places if not (gpus and place.has_gpus))
        yield from (self._of_place(place, tenants, total) for place in on_host)
