"""Which release a server was started from, as a mark in its environment."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from psutil import Process

from triton_runtime.base.process import Command
from triton_runtime.host import launch, processes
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


def mark(environment: Mapping[str, str], packages: Path) -> dict[str, str]:
    started = StartedFrom.now(packages)
    return {**environment, **({VARIABLE: json.dumps(started)} if started else {})}


def mark_this_process(environment: Mapping[str, str], packages: Path) -> None:
    """It starts over if it must, since others see only the environment that it began with."""
    if (marked := mark(environment, packages)) != environment:
        Command([sys.executable, *sys.orig_argv[1:]], marked).replace_this_process()


def running() -> set[str]:
    """Those of the servers that this user can see into."""
    return {found.release for found in map(StartedFrom.of, processes.everyone()) if found}
