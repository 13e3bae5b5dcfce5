"""All that the page shows. Every open page gets the same look, so ten cost little more than one."""

import asyncio
import json
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from triton_runtime import __version__
from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.gateway.dashboard.gauges import HISTORY_SECONDS, Gauges
from triton_runtime.gateway.dashboard.roster import Listed, Roster
from triton_runtime.gateway.dashboard.scene import Scene
from triton_runtime.gateway.lanes import unattended
from triton_runtime.gateway.paces import Paces
from triton_runtime.host.gpus import Gpu
from triton_runtime.server.live import health
from triton_runtime.server.pool.group import InstanceSnapshot
from triton_runtime.server.status.content import Hashed

log = logging.getLogger(__name__)

CALM_SECONDS, BUSY_SECONDS = 1, 0.25
# The repositories take a look at every file.
FILES_SECONDS = 10

Copy = tuple[str, health.Health, Hashed]
"""A model on the instance of this name."""


def _row(name: str, listed: Listed, copies: Sequence[Copy]) -> Json:
    """A model is as well as its worst copy, and has the hash of a stale one if there is any."""
    row = {"name": name, "task": listed.task, "health": health.NOT_LOADED, "sha256": listed.sha256}
    if not copies:
        return row
    worst = min((model for _, model, _ in copies), key=lambda model: model.state == health.READY)
    row |= {"health": worst.state, "problem": worst.problem or worst.failed_update}
    if loaded := [(place, hashed) for place, model, hashed in copies if model.is_loaded]:
        sha256, is_stale = max((hashed for _, hashed in loaded), key=lambda hashed: hashed[1])
        return row | {"places": list(dict(loaded)), "sha256": sha256, "is_stale": is_stale}
    return row


class SharedState:
    def __init__(self, scene: Scene, repositories: Sequence[Path]) -> None:
        self._scene = scene
        self._gauges, self._roster = Gauges(), Roster(repositories, scene.group.hashes)
        self._listed: dict[str, Listed] = {}
        self._listing_task: asyncio.Task[None] | None = None
        self._look: asyncio.Task[bytes] | None = None
        self._looked_at = self._listed_at = float("-inf")
        self._was_busy = False

    async def _list(self) -> None:
        try:
            await self._scene.find_stale()
            self._listed = await asyncio.to_thread(self._roster.read)
        except (Error, OSError) as error:  # A model may be going as we read it.
            log.debug("the repository could not be listed: %s", error)
        self._listed_at = time.monotonic()

    async def _keep_listed(self) -> None:
        """It may have files to hash, so a page waits for it only briefly."""
        is_due = time.monotonic() > self._listed_at + FILES_SECONDS
        if is_due and (self._listing_task is None or self._listing_task.done()):
            self._listing_task = unattended(self._list())
            await asyncio.wait([self._listing_task], timeout=BUSY_SECONDS)

    def _read(
        self, places: Sequence[InstanceSnapshot], gpus: Sequence[Gpu]
    ) -> tuple[list[Json], list[Json]]:
        copies, listed = defaultdict[str, list[Copy]](list), self._listed
        for place in places:
            for model, hashed in place.models:
                if model.state != health.NOT_LOADED:
                    copies[model.name].append((place.name, model, hashed))
        names = sorted(listed.keys() | copies.keys())
        rows = [_row(name, listed.get(name, Listed()), copies[name]) for name in names]
        return rows, list(self._gauges.read(places, gpus))

    async def _take_look(self, paces: Paces) -> bytes:
        scene = self._scene
        await self._keep_listed()
        # Together, so that a profile and its models tell of the same moment.
        gpus, places, profiles = (
            await scene.group.gpus(),
            await scene.group.snapshots(FILES_SECONDS),
            scene.profiles(),
        )
        self._was_busy = scene.is_changing()
        rows, gauges = await asyncio.to_thread(self._read, places, gpus)
        down = [f"{place.name} is down: {place.problem}." for place in places if place.problem]
        state = {
            "version": __version__,
            "notices": [*down, *scene.notices()],
            "gauges": gauges,
            "history_seconds": HISTORY_SECONDS,
            "profiles": profiles,
            "models": [row | paces.of(row["name"]) for row in rows],
            "next_seconds": BUSY_SECONDS if self._was_busy else CALM_SECONDS,
        }
        return json.dumps(state, separators=(",", ":")).encode()

    async def encoded(self, paces: Paces) -> bytes:
        is_busy = self._was_busy or self._scene.is_changing()
        now, seconds = time.monotonic(), BUSY_SECONDS if is_busy else CALM_SECONDS
        if self._look is None or (self._look.done() and now > self._looked_at + seconds):
            self._look, self._looked_at = unattended(self._take_look(paces)), now
        return await asyncio.shield(self._look)
