"""Which directory supplies each name."""

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import visible_directories
from triton_runtime.models.store.shelf import Shelf

log = logging.getLogger(__name__)


def _by_name(parent: Path) -> dict[str, Path]:
    return {path.name: path for path in visible_directories(parent)}


def discover(
    parents: Iterable[Path],
    qualifies: Callable[[Path], bool],
    shelf: Shelf,
    listing: Callable[[Path], Mapping[str, Path]] = _by_name,
) -> dict[str, Path]:
    """Subdirectories by name, to be published on `shelf`. An earlier parent wins."""
    found: dict[str, Path] = {}
    for parent in parents:
        if parent.resolve() == shelf.directory.resolve():
            raise Error(f"{parent} is both a source and the cache. Set FLOX_ENV_CACHE elsewhere.")
        for name, path in listing(parent).items():
            if name in found:
                log.debug("%s is hidden by %s", path, found[name])
            elif qualifies(path):
                found[name] = path
    return found
