"""What comes before every route: the key, the limits, and stopping work for a client that left."""

import asyncio
import hmac
from collections.abc import AsyncIterator, Awaitable
from contextlib import ExitStack, suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from triton_runtime.gateway.failures import ApiError, is_plain
from triton_runtime.settings import Gateway

UPLOADS = ("/models/", "/v1/audio/")
CLEANUP = "triton_runtime.cleanup"
"""The scope's ExitStack, which is closed however the request ends."""


def has_key(scope: Scope, key: str, header: str | None = None) -> bool:
    """As the bearer token, or in `header`."""
    headers = Headers(scope=scope)
    scheme, _, token = headers.get("authorization", "").partition(" ")
    given = (token if scheme.lower() == "bearer" else "", headers.get(header or "", ""))
    return any(hmac.compare_digest(one.strip().encode(), key.encode()) for one in given)


def require_api_key(scope: Scope, key: str | None) -> None:
    if key and not has_key(scope, key):
        message = "The API key is missing or wrong. Send it as Authorization: Bearer KEY."
        raise ApiError(401, message, code="invalid_api_key")


async def unless_left(answer: Awaitable[None], receive: Receive) -> None:
    """Cancel `answer` if the client leaves. The request's body must have been read."""
    answering, leaving = asyncio.ensure_future(answer), asyncio.ensure_future(receive())
    try:
        await asyncio.wait((answering, leaving), return_when=asyncio.FIRST_COMPLETED)
    finally:
        answering.cancel()
        leaving.cancel()
    if answering.done() and not answering.cancelled():
        answering.result()


class Body:
    """A request's. One that arrived whole is sent whole, which costs much less."""

    def __init__(self, scope: Scope, receive: Receive, limit: int) -> None:
        self.receive, self._limit = receive, limit
        self._first, self._size = b"", 0
        self.has_more = True
        self.fault: Exception | None = None
        self._require_within_limit(int(dict(scope["headers"]).get(b"content-length", 0)))

    def _require_within_limit(self, size: int) -> None:
        if size > self._limit:
            raise ApiError(413, f"The body is over the limit of {self._limit} bytes. Send less.")

    async def _next(self) -> bytes:
        message = await self.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self.has_more, self._size = message["more_body"], self._size + len(message["body"])
        self._require_within_limit(self._size)
        return bytes(message["body"])

    async def begin(self) -> "Body":
        while self.has_more and not self._first:
            self._first = await self._next()
        return self

    async def _pieces(self) -> AsyncIterator[bytes]:
        yield self._first
        try:
            while self.has_more:
                yield await self._next()
        except (ApiError, ClientDisconnect) as error:
            self.fault = error  # aiohttp reports it as a fault of the connection.
            raise

    def content(self) -> bytes | AsyncIterator[bytes]:
        return self._pieces() if self.has_more else self._first

    async def whole(self) -> bytes:
        return b"".join([piece async for piece in self._pieces()])


class Guard:
    def __init__(self, app: ASGIApp, settings: Gateway, key: str | None) -> None:
        self._app, self._settings, self._key = app, settings, key
        self._active = 0

    def _admit(self, scope: Scope) -> None:
        require_api_key(scope, self._key)
        if scope["method"] == "POST" and self._active >= self._settings.max_requests:
            message = f"The limit of {self._settings.max_requests} requests at once is reached."
            raise ApiError(429, f"{message} Try again soon.", code="rate_limit_exceeded")

    async def _run(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": body})
        with ExitStack() as scope[CLEANUP]:
            await unless_left(self._app(scope, inbox.get, send), receive)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        settings, path, weight = self._settings, scope["path"], 0
        is_upload = path.startswith(UPLOADS) and not path.endswith("/completions")
        limit = settings.max_upload_bytes if is_upload else settings.max_body_bytes
        try:
            self._admit(scope)
            self._active += (weight := scope["method"] == "POST")
            with suppress(ClientDisconnect):
                body = await Body(scope, receive, limit).whole()
                await self._run(scope, body, receive, send)
        except ApiError as error:
            await error.response(is_plain(path))(scope, receive, send)
        finally:
            self._active -= weight
