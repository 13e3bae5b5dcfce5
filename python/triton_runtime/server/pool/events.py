"""Telling whoever listens what is happening."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager

from triton_runtime.base.text import Json

MAX_UNREAD = 1000


class Events:
    def __init__(self) -> None:
        self._listeners: set[asyncio.Queue[Json | None]] = set()

    @property
    def has_listeners(self) -> bool:
        return bool(self._listeners)

    def publish(self, event: str, **fields: object) -> None:
        """Tell every listener. One that has stopped reading is hung up on."""
        for queue in list(self._listeners):
            queue.put_nowait({"event": event, **fields})
            if queue.qsize() > MAX_UNREAD:
                self._listeners.discard(queue)
                queue.put_nowait(None)

    def close(self) -> None:
        for queue in self._listeners:
            queue.put_nowait(None)

    @contextmanager
    def _listening(self) -> Iterator[asyncio.Queue[Json | None]]:
        self._listeners.add(queue := asyncio.Queue[Json | None]())
        try:
            yield queue
        finally:
            self._listeners.discard(queue)

    async def stream(self, begin: Callable[[], Json]) -> AsyncGenerator[Json, None]:
        """Yield the event that `begin` returns, and then those that follow, with none missed.

        If `begin` starts a change, the stream leaves out other changes, and ends with its own.
        """
        with self._listening() as queue:
            first = begin()
            own = first.get("change")
            event: Json | None = first
            while event:
                if own is None or event.get("change", own) == own:
                    yield event
                    if own and event["event"] in ("done", "failed"):
                        return
                event = await queue.get()
