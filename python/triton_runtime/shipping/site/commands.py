"""The commands in a prefix's bin/, and the launcher that they go through without root."""

import os
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import sync_filesystem
from triton_runtime.host.prefix import Prefix
from triton_runtime.shipping.site import enter

SCRIPT = "enter"


def _script(prefix: Prefix) -> bytes:
    words = (
        *(prefix.launcher / "lib/ld.so", "--library-path", "$ORIGIN/../lib"),
        *(prefix.launcher / "bin/python3", "-ISB", "-X", "utf8"),
        *("-c", f"from {enter.__name__} import main; main()", prefix.path),
    )
    return os.fsencode(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "${{0##*/}}" "$@"\n')


def _add_launcher(prefix: Prefix, python: Path) -> None:
    """It belongs to no release, so no update can break it."""
    shutil.rmtree(draft := prefix.state / "draft", ignore_errors=True)
    try:
        for file in (file for file in python.rglob("*") if file.is_file()):
            (copy := draft / file.relative_to(python)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        (draft / SCRIPT).write_bytes(_script(prefix))
        for program in (SCRIPT, "lib/ld.so"):
            (draft / program).chmod(0o755)
        (draft / prefix.mount_point.name).mkdir()
        sync_filesystem(draft)
        draft.rename(prefix.launcher)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@dataclass(frozen=True)
class Commands:
    prefix: Prefix
    python: Path | None = None
    """The installer's, to become the launcher of a prefix that has its own store."""

    @classmethod
    def of(cls, profile: Path) -> "Commands | None":
        prefix = Prefix.of(profile)
        return cls(prefix) if prefix and prefix.state.exists() else None

    def require_free(self, names: Iterable[str]) -> None:
        ours = self.prefix.path / "nix/var"
        for link in filter(os.path.lexists, (self.prefix.commands / name for name in names)):
            if not (link.is_symlink() and link.readlink().is_relative_to(ours)):
                raise Error(f"{link} is another install's. Remove it, or choose another --prefix.")

    def link(self, programs: Iterable[str]) -> None:
        """It removes none, since a rollback may bring back what a release lacks."""
        # With tritonserver there, our commands would take the prefix for their packages.
        prefix, names = self.prefix, [name for name in programs if name.startswith("triton-")]
        self.require_free(names)
        for directory in (prefix.state, prefix.commands):
            directory.mkdir(exist_ok=True)
        if self.python and not prefix.launcher.exists():
            _add_launcher(prefix, self.python)
        is_direct = not prefix.launcher.exists()
        for name in (name for name in names if not (prefix.commands / name).is_symlink()):
            target = prefix.profile / "bin" / name if is_direct else prefix.launcher / SCRIPT
            (prefix.commands / name).symlink_to(target)
        sync_filesystem(prefix.commands)
