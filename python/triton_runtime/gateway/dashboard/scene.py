"""What the dashboard shows beside the instances. A pool and a director each add their part."""

from typing import TYPE_CHECKING

from triton_runtime.base.text import Json
from triton_runtime.server.pool.group import InstanceGroup

if TYPE_CHECKING:
    from triton_runtime.server.pool.instance_pool import InstancePool


class Scene:
    def __init__(self, group: InstanceGroup) -> None:
        self.group = group

    def profiles(self) -> list[Json] | None:
        """Describe each profile, or return None where there can be none."""
        return None

    def is_changing(self) -> bool:
        """Return whether the page should poll more often."""
        return False

    def notices(self) -> list[str]:
        return []

    async def find_stale(self) -> None:
        """Look for edits to the loaded models, before the repositories are read again."""


class PoolScene(Scene):
    def __init__(self, pool: "InstancePool") -> None:
        super().__init__(pool)
        self.pool = pool

    def notices(self) -> list[str]:
        pool = self.pool
        fetching = (f"{source} is being fetched." for source in pool.sources.fetching)
        return [*filter(None, [pool.file.problem]), *pool.models.problem_lines(), *fetching]

    async def find_stale(self) -> None:
        await self.pool.sources.find_stale()
