"""What happens around every request, on any of the gateway's ports."""

import asyncio
import logging
from abc import ABC, abstractmethod

from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from triton_runtime.base.errors import Error
from triton_runtime.gateway.connections import CONNECTION, Connection, Connections
from triton_runtime.gateway.exchange import Exchange
from triton_runtime.gateway.failures import ApiError, is_plain

log = logging.getLogger(__name__)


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
    def __init__(self, connections: Connections) -> None:
        self._connections, self._recorder = connections, connections.recorder

    @abstractmethod
    async def answer(self, exchange: Exchange, receive: Receive, send: Send) -> None:
        """It is cancelled if the client leaves."""

    def has_plain_errors(self, path: str) -> bool:
        return is_plain(path)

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
            try:
                await self.answer(exchange, receive, noting)
            except (asyncio.CancelledError, ClientDisconnect):
                return
            except Exception as error:
                failure = _as_api_error(error, exchange)
                if exchange.status:  # Hanging up tells the client that its answer was cut.
                    exchange.status = failure.status
                    connection.transport.close()
                else:
                    plain = self.has_plain_errors(scope["path"])
                    await failure.response(plain)(scope, receive, noting)
            finally:
                if connection.answering == (exchange, task):
                    connection.answering = None
