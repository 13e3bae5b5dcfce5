"""Which of the store's contents a running program may still need."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import replacing, try_lock
from triton_runtime.base.formats import Format
from triton_runtime.models.store.models import ModelStore

log = logging.getLogger(__name__)

LEASE_FORMAT = Format(1)

_held: set[tuple[Path, str]] = set()
"""By store, so that a process which lasts does not take one lease over and over."""


def leased(store: ModelStore) -> set[str]:
    """The content hashes that running servers started with. It removes ended leases."""
    hashes = set()
    for path in store.internal.glob("leases/*.json"):
        with suppress(FileNotFoundError), path.open("rb+") as file:
            if try_lock(file.fileno()):
                path.unlink()
            else:
                hashes |= set(LEASE_FORMAT.read(path)["sha256"])
    return hashes


def take_lease(store: ModelStore) -> dict[str, str]:
    """Keep what is published now until this process, and any that it becomes, has ended.

    A lock, unlike a process list, also reaches into other containers. Returns each model's hash.
    """
    content = {}
    try:
        content = {name: record.current.sha256 for name, record in store.stored().items()}
        hashes = sorted(content.values())
        if not _held >= (wanted := {(store.root, sha256) for sha256 in hashes}):
            leased(store)
            with replacing(store.internal / f"leases/{os.urandom(8).hex()}.json") as draft:
                draft.write_bytes(LEASE_FORMAT.encode({"sha256": hashes}))
                descriptor = os.open(draft, os.O_RDWR)
                try_lock(descriptor)
                os.set_inheritable(descriptor, True)
            _held.update(wanted)
    except (Error, OSError) as error:
        log.debug("no lease on the model store: %s", error)
    return content


def _open_paths() -> Iterator[str]:
    """Not through psutil, which reads smaps and so walks every page of a loaded model."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has ended, or is another user's.
            maps = os.fsdecode((process / "maps").read_bytes())
            yield from re.findall(r"(?m) (/.*)$", maps)
            for link in (process / "cwd", *(process / "fd").iterdir()):
                with suppress(OSError):
                    yield str(link.readlink())


def open_generations(store: ModelStore) -> set[Path]:
    """The published directories in which a process that we can see has something open."""
    prefix = f"{store.published.resolve()}/"
    inside = (path.removeprefix(prefix) for path in _open_paths() if path.startswith(prefix))
    return {store.published.joinpath(*path.split("/")[:2]) for path in inside}
