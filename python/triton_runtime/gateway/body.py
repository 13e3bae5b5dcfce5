"""A request's body, within a limit."""

from collections.abc import AsyncIterator

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope

from triton_runtime.gateway import exchange
from triton_runtime.gateway.failures import ApiError


class Body:
    """One that has arrived whole is sent whole, which costs much less."""

    def __init__(self, scope: Scope, receive: Receive, limit: int) -> None:
        self._receive, self._limit = receive, limit
        self._start, self._size = b"", 0
        self.has_more = True
        self.fault: Exception | None = None
        self._declared = int(dict(scope["headers"]).get(b"content-length", 0))
        self._require_within_limit(self._declared)

    def _require_within_limit(self, size: int) -> None:
        if size > self._limit:
            raise ApiError(413, f"The body is over the limit of {self._limit} bytes. Send less.")

    async def _next(self) -> bytes:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self.has_more, self._size = message["more_body"], self._size + len(message["body"])
        self._require_within_limit(self._size)
        return bytes(message["body"])

    async def gather(self, most: int) -> "Body":
        """Wait for all of it, unless it has more than `most` bytes."""
        pieces = []
        while self.has_more and max(self._size, self._declared) <= most:
            pieces.append(await self._next())
            exchange.current().holds(len(pieces[-1]))
        self._start = b"".join(pieces)
        return self

    async def whole(self) -> bytes:
        return (await self.gather(self._limit))._start

    async def _pieces(self) -> AsyncIterator[bytes]:
        yield self._start
        try:
            while self.has_more:
                yield await self._next()
        except (ApiError, ClientDisconnect) as error:
            self.fault = error  # aiohttp reports it as a fault of the connection.
            raise

    def content(self) -> bytes | AsyncIterator[bytes]:
        return self._pieces() if self.has_more else self._start

    async def replayed(self) -> Receive:
        """For a handler, which gets all of it in one message."""
        unread: list[Message] = [{"type": "http.request", "body": await self.whole()}]

        async def receive() -> Message:
            return unread.pop() if unread else await self._receive()

        return receive
