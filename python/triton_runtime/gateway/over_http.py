"""Calls to Triton over HTTP, where hanging up is a safe way to stop a stream."""

import json
import re
from collections.abc import AsyncIterator, Collection, Mapping

import aiohttp
from starlette.types import Scope, Send
from yarl import URL

from triton_runtime.base.text import Json
from triton_runtime.client.http import authority
from triton_runtime.gateway.body import Body
from triton_runtime.gateway.failures import ApiError, Unreachable, too_late
from triton_runtime.host.ports import Endpoint, UnixEndpoint

Reply = aiohttp.ClientResponse

HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
WITHHELD = HOP_BY_HOP | {b"content-encoding", b"expect", b"host"}
# Triton is ended by a weight that is out of range.
ENCODING = rb"[\w*-]+( *; *q=[01](\.\d{0,3})?)?"
ACCEPTED_ENCODINGS = re.compile(rb"%s( *, *%s)*" % (ENCODING, ENCODING))


def _is_passed_on(name: bytes, value: bytes, body: Body) -> bool:
    if name == b"accept-encoding":
        return bool(ACCEPTED_ENCODINGS.fullmatch(value))
    if name == b"content-length":
        return not body.is_compressed
    return name not in WITHHELD


class OverHttp:
    """Make it inside the event loop. It adds nothing to a request or its answer."""

    def __init__(self, title: str, endpoint: Endpoint, stall_seconds: float) -> None:
        """`title` is what errors call this Triton."""
        way: aiohttp.BaseConnector
        if isinstance(endpoint, UnixEndpoint):
            way, host = aiohttp.UnixConnector(endpoint.path, limit=0), "localhost"
        else:
            way, host = aiohttp.TCPConnector(limit=0), authority(endpoint.host, endpoint.port)
        self._title, self._origin = title, f"http://{host}"
        self._for_models = aiohttp.ClientTimeout(sock_read=stall_seconds or None)
        self._session = aiohttp.ClientSession(
            connector=way,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        )

    def _lost(self, error: aiohttp.ClientError, model: str | None) -> ApiError:
        if model and isinstance(error, TimeoutError):
            return too_late(model)
        kind = Unreachable if isinstance(error, aiohttp.ClientConnectorError) else ApiError
        return kind(503, f"{self._title} did not answer. Try again soon.")

    async def _send(self, method: str, path: str, model: str | None, **parts: object) -> Reply:
        url = URL(self._origin + path, encoded=True)
        timeout = self._for_models if model else aiohttp.ClientTimeout()
        try:
            return await self._session.request(method, url, timeout=timeout, **parts)  # type: ignore[arg-type]
        except aiohttp.ClientError as error:
            raise self._lost(error, model) from None

    async def post(self, path: str, model: str, fields: Json, keys: Mapping[str, str]) -> Reply:
        data = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
        return await self._send("POST", path, model, data=data, headers=keys)

    async def pass_on(
        self,
        path: str,
        model: str | None,
        scope: Scope,
        body: Body,
        secret: Collection[bytes],
        more_headers: Mapping[str, str],
    ) -> Reply:
        """Send a client's request, without the headers that are `secret`."""
        headers = [
            (name.decode("latin-1"), value.decode("utf-8", "replace"))
            for name, value in scope["headers"]
            if _is_passed_on(name, value, body) and name not in secret
        ]
        headers += more_headers.items()
        data = body.content() or None
        try:
            return await self._send(scope["method"], path, model, headers=headers, data=data)
        except ApiError as lost:
            raise body.fault or lost from None

    async def pieces(self, reply: Reply, model: str | None) -> AsyncIterator[bytes]:
        try:
            while piece := await reply.content.readany():
                yield piece
        except aiohttp.ClientError as error:
            raise self._lost(error, model) from None

    async def events(self, reply: Reply, model: str) -> AsyncIterator[Json]:
        """Server-sent ones. A refusal's body counts as one too."""
        unfinished = b""
        async for piece in self.pieces(reply, model):
            *events, unfinished = (unfinished + piece).split(b"\n\n")
            for event in events:
                yield json.loads(event.removeprefix(b"data: ").decode(errors="replace"))
        if unfinished.strip():
            yield json.loads(unfinished.decode(errors="replace"))

    async def relay(self, reply: Reply, model: str | None, send: Send, start: bytes = b"") -> None:
        """`start` is what has been read of it already."""
        headers = [pair for pair in reply.raw_headers if pair[0].lower() not in HOP_BY_HOP]
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        async for piece in self.pieces(reply, model):
            if reply.content.at_eof():
                start = piece
            else:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": start})
