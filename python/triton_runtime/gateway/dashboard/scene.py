"""What the dashboard asks of one Triton, or of a director."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from psutil import Process

from triton_runtime.base.text import Json
from triton_runtime.host.gpus import Gpu
from triton_runtime.serving.live.health import Health


class Place(NamedTuple):
    """A Triton."""

    name: str
    server: Process | None
    models: Sequence[Health]
    problem: str | None = None
    """Why it is down, if it is."""
    has_gpus: bool = False
    """Whether its models are known to be on them, so that the host's memory tells little."""


class Scene(ABC):
    @abstractmethod
    async def places(self) -> Sequence[Place]: ...

    @abstractmethod
    async def gpus(self) -> Sequence[Gpu]: ...

    def profiles(self) -> list[Json] | None:
        """None where there can be none."""
        return None

    def is_changing(self) -> bool:
        """Whether the page should look more often."""
        return False

    def notices(self) -> list[str]:
        return []

    async def restock(self) -> None:  # noqa: B027
        """Before the repositories are read again."""
