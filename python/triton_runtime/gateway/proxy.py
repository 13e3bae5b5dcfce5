"""Passing a request to a Triton and its answer back, a piece at a time."""

import aiohttp
from starlette.types import Scope, Send

from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.guard import Body, unless_left

HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
WITHHELD = HOP_BY_HOP | {b"admin-key", b"authorization", b"expect", b"host"}


class Unreachable(ApiError):
    """Triton never got the request, so another may take it."""


def open_session(socket: str | None = None) -> aiohttp.ClientSession:
    """One that adds nothing to a request or its answer. With `socket`, it reaches only that."""
    way = aiohttp.UnixConnector(socket, limit=0) if socket else aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(
        connector=way,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    )


async def _relay(reply: aiohttp.ClientResponse, send: Send) -> None:
    headers = [pair for pair in reply.raw_headers if pair[0].lower() not in HOP_BY_HOP]
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    has_more = True
    while has_more:
        piece = await reply.content.readany()
        has_more = not reply.content.at_eof()
        await send({"type": "http.response.body", "body": piece, "more_body": has_more})


async def forward(
    session: aiohttp.ClientSession, title: str, url: str, scope: Scope, body: Body, send: Send
) -> None:
    """`title` is what errors call the Triton at `url`."""
    headers = [
        (name.decode("latin-1"), value.decode("utf-8", "replace"))
        for name, value in scope["headers"]
        if name not in WITHHELD
    ]

    async def exchange() -> None:
        data = body.content() or None
        try:
            reply = await session.request(scope["method"], url, headers=headers, data=data)
        except aiohttp.ClientError as error:
            failure = Unreachable if isinstance(error, aiohttp.ClientConnectorError) else ApiError
            lost = failure(503, f"{title} did not answer: {error}. Try again soon.")
            raise body.fault or lost from None
        try:
            async with reply:
                await _relay(reply, send)
        except aiohttp.ClientError:
            return  # The server then hangs up, which tells the client that its answer was cut.

    # Watching the client costs a task, which only a long answer is worth.
    if url.endswith(("/generate", "/generate_stream")) and not body.has_more:
        await unless_left(exchange(), body.receive)
    else:
        await exchange()
