"""Choosing the instances for a model that is loaded by its name."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from triton_runtime.deployment import ONLY_INSTANCE
from triton_runtime.repository.needs import Needs
from triton_runtime.server.pool.progress import Report


class PlacementRequest(NamedTuple):
    model: str
    needs: Mapping[str, Needs]
    """Its own and its steps'."""
    checks_memory: bool
    may_evict: bool
    load_on: Callable[[Sequence[str]], Awaitable[None]]
    """Loads it on the instances with these names. Raises NoRoom if they are full."""
    report: Report


class Placer:
    """Puts every model on the only instance. A director has its own subclass."""

    async def place(self, request: PlacementRequest) -> None:
        await request.load_on([ONLY_INSTANCE])
