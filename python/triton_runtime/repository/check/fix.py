"""Repairing the faults that have only one meaning."""

import logging
import tempfile
import time
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically
from triton_runtime.repository.findings import FillVersion, Rewrite
from triton_runtime.repository.reader import Repository

log = logging.getLogger(__name__)


def _keep_originals(repository: Path, rewrites: list[Rewrite], store: Path) -> None:
    if store.resolve().is_relative_to(repository.resolve()):
        raise Error(f"originals would go in {store}, inside the repository. Set XDG_DATA_HOME.")
    store.mkdir(parents=True, exist_ok=True)
    kept = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=store))
    for rewrite in rewrites:
        write_atomically(kept / rewrite.path.relative_to(repository), rewrite.path.read_bytes())
    log.info("The originals are in %s", kept)


def _rewrite(repair: Rewrite) -> None:
    """A link is replaced, never written through, since it may lead out of the repository."""
    write_atomically(repair.path, repair.content, repair.path.stat().st_mode & 0o777)
    log.info("Rewrote %s", repair.path)


def _fill(repair: FillVersion) -> None:
    repair.directory.mkdir(exist_ok=True)
    log.info("Made %s", repair.directory)
    for file in repair.files:
        file.rename(repair.directory / file.name)
        log.info("Moved %s into it", file.name)


def fix(repository: Repository, originals: Path) -> bool:
    """Whether anything was repaired. Every original is safe before the first change."""
    rewrites = [model.rewrite for model in repository.models.values() if model.rewrite]
    fills = dict.fromkeys(
        f.repair for f in repository.findings if isinstance(f.repair, FillVersion)
    )
    if rewrites:
        _keep_originals(repository.path, rewrites, originals)
    for rewrite in rewrites:
        _rewrite(rewrite)
    for fill in fills:
        _fill(fill)
    return bool(rewrites or fills)
