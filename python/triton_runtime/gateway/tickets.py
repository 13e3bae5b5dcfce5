"""Telling a Hub model that a request's client has left, since cancelling a call can crash Triton.

triton_backend.signals has the other side.
"""

import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress
from typing import TypeVar

from triton_runtime.host.stubs import REGION_PREFIX, SHARED_MEMORY, TICKET_HEADER

Result = TypeVar("Result")


class Ticket:
    """The name of one call. It is like a region's, so any file that we leave is swept up too."""

    def __init__(self) -> None:
        self._name = f"{REGION_PREFIX}{uuid.uuid4()}"
        self._is_running, self._at_end = False, ExitStack()

    async def carry(self, work: Callable[[Mapping[str, str]], Awaitable[Result]]) -> Result:
        """Make the call. `work` takes the headers that name it."""
        self._is_running = True
        try:
            return await work({TICKET_HEADER: self._name})
        finally:
            self._is_running = False
            self._at_end.close()

    def withdraw(self) -> None:
        """Have the model drop the rest of the call, if Triton has it."""
        if self._is_running:
            file = SHARED_MEMORY / self._name
            with suppress(OSError):
                # While it is open, no other server's sweep takes it for unused.
                self._at_end.enter_context(file.open("xb"))
                self._at_end.callback(file.unlink, missing_ok=True)
