"""Changing a directory that a running Triton reads.

    REPOSITORY/NAME -> STATE/current/NAME
    STATE/current -> links-RANDOM, a directory with a link for each name

Triton loads any temporary entry in a repository as a model, so the swap happens outside it. One
swap of `current` changes an ensemble and its steps together.
"""

import errno
import os
import shutil
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from triton_runtime.base.files import exchange, names_in, replacing, sync_directory


def _link_text(path: str) -> str | None:
    """On text and in one call, because every activation asks this of every model."""
    try:
        return os.readlink(path)  # noqa: PTH115
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL):
            raise
        return None


class Entries:
    """The links that we own in `directory`. A relative target starts from `state`."""

    def __init__(self, directory: Path, state: Path) -> None:
        self._directory = directory
        self._state = state
        self._current = state / "current"

    @cached_property
    def _way_to_current(self) -> Path:
        return Path(os.path.relpath(self._state.resolve(), self._directory.resolve()), "current")

    def owns(self, name: str) -> bool:
        return _link_text(f"{self._directory}/{name}") == f"{self._way_to_current}/{name}"

    def target(self, name: str) -> Path | None:
        text = _link_text(f"{self._current}/{name}")
        return None if text is None else Path(text.removeprefix("../"))

    def targets(self) -> dict[str, Path]:
        return {name: target for name in names_in(self._current) if (target := self.target(name))}

    def switch(self, wanted: Mapping[str, Path], aside: Mapping[str, Path] | None = None) -> None:
        """Make our entries exactly `wanted`. The caller holds a lock.

        New entries appear in the order given, before any other changes. One that takes the place
        of something else needs an unused path in `aside`, to which that moves.
        """
        arriving = {name: wanted[name] for name in wanted if not self.owns(name)}
        is_changing = bool(arriving) or self.targets() != wanted
        if is_changing:
            self._prune()
        if arriving:
            self._point(self.targets() | arriving)
        for name in arriving:
            place = (aside or {}).get(name)
            (place or self._directory / name).symlink_to(self._way_to_current / name)
            if place:
                exchange(place, self._directory / name)
        # An entry goes before its target, because a dangling link stops Triton.
        for name in names_in(self._directory):
            if name not in wanted and self.owns(name):
                (self._directory / name).unlink()
        if is_changing:
            self._point(wanted)

    def _point(self, targets: Mapping[str, Path]) -> None:
        if targets == self.targets():
            return
        links = self._state / f"links-{os.urandom(4).hex()}"
        links.mkdir(parents=True)
        for name, target in targets.items():
            (links / name).symlink_to(Path("..") / target)
        sync_directory(links)
        with replacing(self._current) as draft:
            draft.symlink_to(links.name)
        sync_directory(self._state)

    def _prune(self) -> None:
        """Remove what earlier switches left for readers that were in mid-path."""
        for links in self._state.glob("links-*"):
            if links.name != self._current.resolve().name:
                shutil.rmtree(links)
