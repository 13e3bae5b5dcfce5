"""Bringing a loaded model up to what the repository holds, with no failed request."""

import time
from functools import partial

from triton_runtime.director.router.member import Member, in_thread
from triton_runtime.serving.status.content import ContentHashes, Contents

# The supervisor says within a second what Triton has loaded.
NEWS_SECONDS = 2.5
# A process's start is known to a tick of the kernel's clock.
TICK_SECONDS = 0.02


class Updates:
    def __init__(self, hashes: ContentHashes, load_seconds: float) -> None:
        self._hashes, self._seconds = hashes, load_seconds

    def _contents(self, member: Member) -> Contents | None:
        return self._hashes.in_server(member.server, member.models) if member.server else None

    async def is_due(self, member: Member, model: str) -> bool:
        contents = self._contents(member) if model in member.ready else None
        return bool(contents and await in_thread(partial(contents.is_outdated, model)))

    async def beside(self, member: Member, model: str) -> bool:
        """Triton loads the new while the old answers. False if it has seen nothing newer.

        It goes by the times of directories, so it overlooks a link that now leads to older ones.
        """
        began_at = time.time() - TICK_SECONDS

        def is_new() -> bool:
            contents = self._contents(member)
            return bool(contents and (contents.loaded_at(model) or 0) > began_at)

        await member.load(model, self._seconds)
        return await member.until(is_new, NEWS_SECONDS)

    async def in_its_place(self, member: Member, model: str) -> None:
        """Unload it first. Its requests, and those of its ensembles, go elsewhere or wait."""
        users = [
            one for one in member.with_steps(member.ready) if model in member.with_steps([one])
        ]
        async with member.pausing(users, self._seconds):
            await member.unload(model)
            for name in users:
                await member.load(name, self._seconds)
