"""One request and its answer: its id, its share of its model's limit, and its record."""

import logging
import os
import re
import time
from collections import Counter
from contextlib import ExitStack
from contextvars import ContextVar

from starlette.types import Scope

from triton_runtime.base.logs import timestamp
from triton_runtime.base.outlet import Outlet
from triton_runtime.base.process import STDERR
from triton_runtime.gateway.failures import too_many
from triton_runtime.gateway.metrics import Metrics
from triton_runtime.gateway.paces import Paces
from triton_runtime.settings import Gateway

ID_HEADER = b"x-request-id"
TRUNCATED_HEADER = b"x-truncated-inputs"
PLAIN_ID = re.compile(rb"[\w.:/+=-]{1,128}")
MAX_PATH_BYTES = 300
# A body this small is never refused for the sake of others.
SMALL_BYTES = 2**16
LEFT = 499
"""What nginx logs for a client that left before its answer."""

_current = ContextVar["Exchange"]("exchange")


class Exchange:
    def __init__(self, recorder: "Recorder", scope: Scope) -> None:
        self.recorder, self.scope, self.began_at = recorder, scope, time.perf_counter()
        given = dict(scope.get("headers", ())).get(ID_HEADER, b"")
        self.id: bytes = given if PLAIN_ID.fullmatch(given) else os.urandom(12).hex().encode()
        self.route, self.model, self.status, self.size = "other", "", 0, 0
        self.cleanup, self.held_bytes = ExitStack(), 0
        self.truncated_inputs = 0
        self.is_routine = False
        """Whether it is left out of the log."""

    def __enter__(self) -> "Exchange":
        _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()
        self.recorder.held_bytes -= self.held_bytes
        self.recorder.record(self)

    def is_for(self, model: str) -> None:
        """Only for a model that exists, so that no client can add to the metrics' labels."""
        if not self.model:
            self.model = model
            if self.scope["method"] == "POST":
                self.recorder.count_in(model)
                self.cleanup.callback(self.recorder.count_out, model)

    def holds(self, size: int) -> None:
        """More of the body is in memory."""
        self.held_bytes += size
        self.recorder.held_bytes += size
        most = self.recorder.settings.max_held_bytes
        if self.held_bytes > SMALL_BYTES and self.recorder.held_bytes > most:
            raise too_many(f"The bodies in progress are at their limit of {most} bytes.")

    def truncated(self, count: int) -> None:
        """Note that the model read only a part of this many inputs."""
        if count:
            self.truncated_inputs += count
            self.recorder.metrics.count_truncated(self.model, count)

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        """The headers that we add to the answer."""
        own = [(ID_HEADER, self.id)]
        if self.truncated_inputs:
            own.append((TRUNCATED_HEADER, b"%d" % self.truncated_inputs))
        return own

    def used(self, prompt_tokens: int, completion_tokens: int = 0) -> None:
        self.recorder.metrics.count_tokens(self.model, prompt_tokens, completion_tokens)


def current() -> Exchange:
    """That of the request which this task is answering."""
    return _current.get()


class Recorder:
    def __init__(self, settings: Gateway, outlet: Outlet, quiet_id: str | None) -> None:
        """Requests with `quiet_id` are our own, and are left out of the log."""
        self.settings, self._outlet, self._quiet_id = settings, outlet, quiet_id
        self.metrics, self.active, self.held_bytes = Metrics(), Counter[str](), 0
        self.paces = Paces()

    def count_in(self, model: str) -> None:
        if self.active[model] >= (most := self.settings.max_requests):
            raise too_many(f"{model} is at its limit of {most} requests at once.")
        self.active[model] += 1

    def count_out(self, model: str) -> None:
        self.active[model] -= 1

    def record(self, exchange: Exchange) -> None:
        """The line has no query, header or body, any of which may hold a key."""
        status, seconds = exchange.status or LEFT, time.perf_counter() - exchange.began_at
        self.metrics.count_request(exchange.route, exchange.model, status, seconds)
        if exchange.model and status < 400 and exchange.scope["method"] == "POST":
            self.paces.note(exchange.model, seconds)
        level, outlet = logging.WARNING if status >= 500 else logging.INFO, self._outlet
        identity, scope = exchange.id.decode(), exchange.scope
        is_quiet = exchange.is_routine or identity == self._quiet_id
        if is_quiet or not self.settings.logs_access or level < outlet.level:
            return
        method, client = scope.get("method", "-"), (scope.get("client") or "-")[0]
        path = scope.get("raw_path", b"-")[:MAX_PATH_BYTES].decode("latin-1")
        summary = f"{method} {path} {status}"
        if outlet.style.is_json:
            asked = {"request_id": identity, "client": client, "method": method, "path": path}
            taken = {"status": status, "seconds": round(seconds, 6), "bytes": exchange.size}
            about = {"source": "access", "route": exchange.route, "model": exchange.model or None}
            outlet.put(level, summary, about | asked | taken)
        else:
            when = "" if outlet.is_journal[STDERR] else f"{timestamp()} "
            taken_text = f"{seconds * 1000:.1f}ms {exchange.size}B model={exchange.model or '-'}"
            outlet.put(level, f"{when}{client} {summary} {taken_text} id={identity}", {})
