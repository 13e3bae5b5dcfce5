"""Finding models that have requests waiting, and finish none. Triton calls them ready."""

import re
import time
from collections import Counter
from contextlib import suppress

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.client.http import ASKING_SECONDS, Client
from triton_runtime.host import processes, stubs
from triton_runtime.server.supervisor.child_process import PAUSED_SECONDS
from triton_runtime.server.supervisor.server import ServerProcess

SAMPLE = re.compile(
    r"(?m)^nv_inference_(pending_request_count|request_success|request_failure)"
    r'\{.*\bmodel="(.*?)",(?:reason="(\w+)",)?version="(\d+)"\} (\S+)$'
)
# The scheduler counts these while the model itself is stuck.
TURNED_AWAY = ("REJECTED", "CANCELED")

Version = tuple[str, str]


class Hangs:
    def __init__(self, server: ServerProcess, seconds: float) -> None:
        self._server, self._seconds = server, seconds
        own = (one for one in server.invocation.endpoints if one.protocol == "metrics" and seconds)
        self._metrics = next((Client(one.host, one.port, ASKING_SECONDS) for one in own), None)
        self._stalled: dict[Version, tuple[object, float]] = {}
        """For each that has a queue: its last sign of progress, and when that was new."""
        self._configs: dict[Version, Json] = {}
        self._looked_at = 0.0

    def _queued(self) -> dict[Version, float]:
        """How many requests each has finished."""
        waiting, finished = set(), Counter[Version]()
        page = self._metrics.text("/metrics") if self._metrics else ""
        for name, model, reason, version, value in SAMPLE.findall(page):
            if name != "pending_request_count":
                finished[model, version] += 0 if reason in TURNED_AWAY else int(float(value))
            elif float(value) > 0:
                waiting.add((model, version))
        return {one: finished[one] for one in waiting}

    def _progress(self, one: Version, finished: float) -> object:
        """New stubs are a new start. One that streams may spend hours on a single request."""
        own = stubs.serving(stubs.stubs_of(self._server.process), *one)
        streams = self._configs[one].get("model_transaction_policy", {}).get("decoupled")
        wakings = [processes.seen(s.process.num_ctx_switches, None) for s in own if streams]
        return finished, {(stub.process.pid, stub.progressed_at) for stub in own}, wakings

    def _limit(self, one: Version) -> float:
        """A sequence may wait for another, whose client has that long to send its next request."""
        sequences = self._configs[one].get("sequence_batching", {})
        return self._seconds + int(sequences.get("max_sequence_idle_microseconds", 0)) / 1e6

    def look(self) -> dict[str, str]:
        """Each hung model, with its problem. Raises Error if Triton does not answer."""
        queued, now, stalled = self._queued(), time.monotonic(), {}
        if now > self._looked_at + PAUSED_SECONDS:
            self._stalled = {}
        self._looked_at = now
        self._configs = {one: self._configs[one] for one in queued.keys() & self._configs.keys()}
        for one, finished in queued.items():
            with suppress(Error):  # The queue may be that of a copy which was unloaded.
                self._configs[one] = self._configs.get(one) or self._server.client.config(*one)
                if "ensemble_scheduling" not in self._configs[one]:
                    progress, last = self._progress(one, finished), self._stalled.get(one)
                    stalled[one] = last if last and last[0] == progress else (progress, now)
        self._stalled = stalled
        problem = f"it has answered nothing for {self._seconds:g} s, the TRITON_HANG_TIMEOUT"
        return {one[0]: problem for one in stalled if now - stalled[one][1] > self._limit(one)}
