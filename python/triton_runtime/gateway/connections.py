"""The limits that apply before there is a request: on connections, headers and slow senders."""

import asyncio
import time
from collections import OrderedDict
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from triton_runtime.gateway.exchange import ID_HEADER, Exchange, Recorder
from triton_runtime.gateway.failures import ApiError, is_plain, too_many
from triton_runtime.settings import Gateway

CONNECTION = "triton_runtime.connection"
MAX_HEADER_BYTES = 2**16
MAX_PIPELINED = 64
# A sender earns a second for each of these, up to the whole timeout.
BYTES_A_SECOND = 1024
# One that was used more recently is probably about to be used again.
IDLE_SECONDS = 1
# Closing at once, with a request unread, would reset the connection and lose the refusal.
LINGER_SECONDS = 1
LONG_HEADERS = ApiError(413, f"The headers are over the limit of {MAX_HEADER_BYTES} bytes.")


class Connections:
    def __init__(self, settings: Gateway, recorder: Recorder) -> None:
        self.settings, self.recorder = settings, recorder
        self.open: set[Connection] = set()
        self.idle = OrderedDict[Connection, float]()
        self.deadlines: dict[Connection, float] = {}
        """Of those that owe us the rest of a request."""

    def has_room(self) -> bool:
        """The longest idle connection makes way, so that holding some open shuts nobody out."""
        if len(self.open) >= self.settings.max_connections and self.idle:
            oldest, since = next(iter(self.idle.items()))
            if time.monotonic() - since > IDLE_SECONDS:
                self.forget(oldest)
                oldest.close_idle()
        return len(self.open) < self.settings.max_connections

    def forget(self, connection: "Connection") -> None:
        self.open.discard(connection)
        self.idle.pop(connection, None)
        self.deadlines.pop(connection, None)

    def sweep(self) -> None:
        now, seconds = time.monotonic(), self.settings.read_seconds
        for connection, deadline in list(self.deadlines.items()):
            if connection.flow.read_paused or connection.pipeline:  # The delay is ours.
                self.deadlines[connection] = now + seconds
            elif now > deadline:
                limit = f"{BYTES_A_SECOND} bytes a second, with no stall of {seconds:g} s"
                connection.refuse(ApiError(408, f"The request came too slowly. Send {limit}."))


class Connection(HttpToolsProtocol):
    def __init__(self, everyone: Connections, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._everyone, self._seconds = everyone, everyone.settings.read_seconds
        self._unparsed, self._fault = 0, ApiError(400, "This is not an HTTP request.")
        self.is_over = False
        self.answering: tuple[Exchange, asyncio.Task[Any]] | None = None
        """Its task is cancelled if the client leaves, or is sent away."""

    def _end(self) -> None:
        self.is_over = True
        self._everyone.forget(self)
        if self.answering:
            self.answering[1].cancel()
            self.answering = None

    def refuse(self, error: ApiError) -> None:
        """Answer, unless an answer has begun, and hang up."""
        exchange = self.answering[0] if self.answering else None
        is_answered = (exchange and exchange.status) or self._is_discarding
        self._end()
        if self.cycle and not self.cycle.response_complete:
            self.cycle.disconnected = True
        if is_answered:
            self.transport.close()
            return
        own = exchange or Exchange(self._everyone.recorder, {"client": self.client})
        reply = error.response(is_plain(own.scope.get("path", "")))
        headers = [*reply.raw_headers, (ID_HEADER, own.id), (b"connection", b"close")]
        head = b"".join(b"%s: %s\r\n" % header for header in headers)
        self.transport.write(b"%s%s\r\n%s" % (STATUS_LINE[error.status], head, reply.body))
        self.loop.call_later(LINGER_SECONDS, self.transport.abort)
        own.status, own.size = error.status, len(reply.body)
        if not exchange:
            self._everyone.recorder.record(own)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        everyone, now = self._everyone, time.monotonic()
        if everyone.has_room():
            everyone.open.add(self)
            everyone.idle[self], everyone.deadlines[self] = now, now + self._seconds
        else:
            most = everyone.settings.max_connections
            self.refuse(too_many(f"The limit of {most} connections is reached."))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()  # After a reset, it would keep us for an hour.
        self._end()

    def data_received(self, data: bytes) -> None:
        if self.is_over:
            return
        deadlines = self._everyone.deadlines
        if self in deadlines and not self._is_discarding:
            earned = deadlines[self] + len(data) / BYTES_A_SECOND
            deadlines[self] = min(earned, time.monotonic() + self._seconds)
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > MAX_HEADER_BYTES and not self.is_over:
            self.refuse(LONG_HEADERS)

    @property
    def _is_discarding(self) -> bool:
        """Whether all that comes now is the rest of a request that has been answered."""
        cycle = self.cycle
        return bool(cycle and cycle.scope is self.scope and cycle.response_complete)

    def send_400_response(self, msg: str) -> None:
        """The parser comes here after any fault, ours too."""
        self.refuse(self._fault)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope[CONNECTION] = self  # type: ignore[literal-required]
        self._everyone.idle.pop(self, None)
        self._everyone.deadlines[self] = time.monotonic() + self._seconds

    def on_headers_complete(self) -> None:
        if self._unparsed > MAX_HEADER_BYTES:  # That may count some of the body.
            parts = (self.url, *(part for header in self.headers for part in header))
            if sum(map(len, parts)) > MAX_HEADER_BYTES:
                self._fault = LONG_HEADERS
                raise OverflowError
        if len(self.pipeline) >= MAX_PIPELINED:
            self._fault = too_many(f"Over {MAX_PIPELINED} requests wait on this connection.")
            raise OverflowError
        self._unparsed = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def _rest_if_done(self) -> None:
        everyone = self._everyone
        if self.cycle.response_complete and not (self.is_over or self in everyone.deadlines):
            everyone.idle[self] = time.monotonic()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        # A large body pauses reading, and only by reading can we see that the client has left.
        if not self.pipeline:
            self.flow.resume_reading()
        self._unparsed = 0
        self._everyone.deadlines.pop(self, None)
        self._rest_if_done()

    def on_response_complete(self) -> None:
        self.answering = None
        super().on_response_complete()
        self._rest_if_done()

    def close_idle(self) -> None:
        """Closing TLS politely waits for the client, which is not listening."""
        if self.scheme == "https" and not self.transport.get_write_buffer_size():
            self.transport.abort()
        else:
            self.transport.close()

    def shutdown(self) -> None:
        """At a stop. A request may be on its way, so the next answer tells the client to leave."""
        if self.is_over:
            return
        self.retire(within=0)
        now = time.monotonic()
        if now - self._everyone.idle.get(self, now) > IDLE_SECONDS:
            self.close_idle()
        else:
            self.loop.call_later(IDLE_SECONDS, self.shutdown)
