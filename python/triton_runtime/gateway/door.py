"""What happens around every request, on any of the gateway's ports."""

import asyncio
import logging
from abc import ABC, abstractmethod

from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from triton_runtime.base.errors import Error
from triton_runtime.gateway.connections import CONNECTION, Connection, Connections
from triton_runtime.gateway.exchange import ID_HEADER, TRUNCATED_HEADER, Exchange, current
from triton_runtime.gateway.failures import ApiError, is_plain
from triton_runtime.gateway.origins import SitePolicy

log = logging.getLogger(__name__)

EXPOSED_HEADERS = (
    *(ID_HEADER.decode(), TRUNCATED_HEADER.decode()),
    *("retry-after", "inference-header-content-length"),
)


def _as_api_error(error: Exception, exchange: Exchange) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, Error):
        return ApiError(503, str(error))
    if isinstance(error, HTTPException | MultiPartException):
        return ApiError(400, f"The form is malformed: {error}")
    log.error("the request %s failed.", exchange.id.decode(), exc_info=error)
    return ApiError(500, "The gateway failed. Its log says where.")


class Door(ABC):
    def __init__(self, connections: Connections, sites: SitePolicy) -> None:
        self._connections, self._recorder, self._sites = connections, connections.recorder, sites
        # It gets only the requests of origins that are allowed.
        self._respond_with_cors = CORSMiddleware(
            self._respond,
            allow_origin_regex=".*",
            allow_methods=("GET", "HEAD", "POST"),
            allow_headers=("*",),
            expose_headers=EXPOSED_HEADERS,
        )

    @abstractmethod
    async def answer(self, exchange: Exchange, receive: Receive, send: Send) -> None:
        """It is cancelled if the client leaves."""

    def has_plain_errors(self, path: str) -> bool:
        return is_plain(path)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send the answer, or else the error."""
        exchange = current()
        try:
            self._sites.admit(scope)
            await self.answer(exchange, receive, send)
        except ClientDisconnect:
            return
        except Exception as error:
            failure = _as_api_error(error, exchange)
            if exchange.status:  # Hanging up tells the client that its answer was cut.
                exchange.status = failure.status
                scope[CONNECTION].transport.close()
            else:
                await failure.response(self.has_plain_errors(scope["path"]))(scope, receive, send)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection: Connection = scope[CONNECTION]
        task = asyncio.current_task()

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                exchange.status = message["status"]
                message["headers"] = [*message["headers"], *exchange.headers]
            else:
                exchange.size += len(message["body"])
            await send(message)

        with Exchange(self._recorder, scope) as exchange:
            if connection.is_over or task is None:
                return
            connection.answering = exchange, task
            respond = self._respond_with_cors if self._sites.gives_cors(scope) else self._respond
            try:
                await respond(scope, receive, noting)
            except asyncio.CancelledError:
                return
            finally:
                if connection.answering == (exchange, task):
                    connection.answering = None
