"""Which release a server was started from, as a mark in its environment."""

import fcntl
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from psutil import Process

from triton_runtime.base.files import try_lock
from triton_runtime.base.process import Command
from triton_runtime.host import launch, processes
from triton_runtime.host.installation import Installation
from triton_runtime.host.owners import NIX_STORE

VARIABLE = "_TRITON_RELEASE"


class StartedFrom(NamedTuple):
    link: str
    """Such as a profile, which an update points elsewhere."""
    release: str

    @classmethod
    def now(cls, packages: Path) -> "StartedFrom | None":
        """None for an install that is not in the store, such as pip's."""
        release = os.path.realpath(packages)
        return cls(str(packages), release) if release.startswith(NIX_STORE) else None

    @classmethod
    def of(cls, process: Process) -> "StartedFrom | None":
        try:
            return cls(*json.loads(launch.environment_of(process)[VARIABLE])[:2])
        except (KeyError, TypeError, ValueError):
            return None

    @property
    def installed(self) -> str:
        return os.path.realpath(self.link)


def mark(
    environment: Mapping[str, str], packages: Path, release: Path | None = None
) -> dict[str, str]:
    """Add the mark of `release`, or else of the one that `packages` leads to now."""
    started = StartedFrom(str(packages), str(release)) if release else StartedFrom.now(packages)
    return {**environment, **({VARIABLE: json.dumps(started)} if started else {})}


def mark_this_process(environment: Mapping[str, str], packages: Path) -> None:
    """It starts over if it must, since others see only the environment that it began with."""
    if (marked := mark(environment, packages)) != environment:
        Command([sys.executable, *sys.orig_argv[1:]], marked).replace_this_process()


def hold(installation: Installation) -> None:
    """Keep `bundle prune` off this release until this process, and any that it becomes, has ended.

    Unlike the mark, a lock counts while a start still downloads, and for every user.
    """
    release, prefix = installation.release, installation.bundle_prefix
    if release is None:
        return
    if prefix and prefix.launcher.exists():
        release = prefix.store / release.name  # A lock on an overlay would not show outside it.
    with suppress(OSError):  # Some network file systems have no such locks, and the mark remains.
        descriptor = os.open(release, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        os.set_inheritable(descriptor, True)


def is_held(release: Path) -> bool:
    """Return whether a server has called `hold` for the release that is at this place on disk."""
    with suppress(OSError):
        descriptor = os.open(release, os.O_RDONLY)
        try:
            return not try_lock(descriptor)
        finally:
            os.close(descriptor)
    return False


def running() -> set[str]:
    """Those of the servers that this user can see into."""
    return {found.release for found in map(StartedFrom.of, processes.everyone()) if found}
