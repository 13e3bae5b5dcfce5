"""A request's body, decompressed and within a limit."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope

from triton_runtime.gateway import exchange
from triton_runtime.gateway.failures import ApiError

ENCODINGS = (b"gzip", b"deflate")
# With this, zlib reads either header, as Triton does.
GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
PIECE_BYTES = 2**20


class Body:
    """Reads a body. One that has arrived whole is passed on whole, which costs much less."""

    def __init__(self, scope: Scope, receive: Receive, limit: int) -> None:
        self._receive, self._limit, self._exchange = receive, limit, exchange.current()
        self._size, self._is_arriving = 0, True
        self.start = b""
        """The part that has been gathered."""
        self.has_more = True
        self.fault: Exception | None = None
        headers = dict(scope["headers"])
        encoding = headers.get(b"content-encoding", b"identity").strip().lower()
        if encoding not in (*ENCODINGS, b"identity"):
            raise ApiError(415, "That Content-Encoding is not supported. Use gzip or deflate.")
        self.is_compressed = encoding in ENCODINGS
        self._inflater = zlib.decompressobj(GZIP_OR_ZLIB) if self.is_compressed else None
        self._declared = int(headers.get(b"content-length", 0))
        self._require_within_limit(self._declared)

    def _require_within_limit(self, size: int) -> None:
        if size > self._limit:
            raise ApiError(413, f"The body is over the limit of {self._limit} bytes. Send less.")

    async def _received(self) -> bytes:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self._is_arriving = message["more_body"]
        return bytes(message["body"])

    async def _inflated(self, inflater: "zlib._Decompress") -> bytes:
        """Return the next piece. A little input may give many, so others run between them."""
        await asyncio.sleep(0)
        compressed = inflater.unconsumed_tail
        if not compressed and self._is_arriving:
            compressed = await self._received()
        try:
            piece = inflater.decompress(compressed, PIECE_BYTES)
        except zlib.error:
            raise ApiError(400, "The body is not compressed as Content-Encoding says.") from None
        self.has_more = self._is_arriving or not inflater.eof
        is_cut = self.has_more and not (piece or compressed or self._is_arriving)
        if is_cut or inflater.unused_data:
            raise ApiError(400, "The compressed body is cut short, or has more after its end.")
        return piece

    async def _next(self) -> bytes:
        if self._inflater:
            piece = await self._inflated(self._inflater)
        else:
            piece = await self._received()
            self.has_more = self._is_arriving
        self._size += len(piece)
        self._require_within_limit(self._size)
        self._exchange.holds(len(piece))  # If we pass it on, Triton holds it.
        return piece

    async def _gather_past(self, size: int) -> None:
        pieces = [self.start] if self.start else []
        while self.has_more and self._size <= size:
            pieces.append(await self._next())
        self.start = b"".join(pieces)

    async def gather(self, most: int) -> bool:
        """Wait for all of it, unless it has more than `most` bytes. Returns whether it has not."""
        if self._declared <= most:
            await self._gather_past(most)
        return not self.has_more and self._size <= most

    async def first(self, count: int) -> bytes:
        """Return this many bytes from its start, or all that it has."""
        await self._gather_past(count - 1)
        return self.start[:count]

    async def whole(self) -> bytes:
        await self.gather(self._limit)
        return self.start

    async def _pieces(self) -> AsyncIterator[bytes]:
        yield self.start
        try:
            while self.has_more:
                yield await self._next()
        except (ApiError, ClientDisconnect) as error:
            self.fault = error  # aiohttp reports it as a fault of the connection.
            raise

    def content(self) -> bytes | AsyncIterator[bytes]:
        return self._pieces() if self.has_more else self.start

    async def replayed(self) -> Receive:
        """Return a `receive` for a handler, which gets all of the body in one message."""
        unread: list[Message] = [{"type": "http.request", "body": await self.whole()}]

        async def receive() -> Message:
            return unread.pop() if unread else await self._receive()

        return receive
