"""The directory that an installer was given. Root's default install has / as its prefix."""

from pathlib import Path
from typing import NamedTuple

PROFILE = "nix/var/nix/profiles/triton"


class Prefix(NamedTuple):
    path: Path

    @classmethod
    def of(cls, profile: Path) -> "Prefix | None":
        return cls(profile.parents[4]) if profile.match(PROFILE) else None

    @property
    def profile(self) -> Path:
        return self.path / PROFILE

    @property
    def commands(self) -> Path:
        return self.path / "bin"

    @property
    def store(self) -> Path:
        return self.path / "nix/store"

    @property
    def state(self) -> Path:
        """It exists if an installer has given the prefix its commands."""
        return self.path / "nix/var/triton-runtime"

    @property
    def launcher(self) -> Path:
        """It exists if the commands need a namespace."""
        return self.state / "launcher"

    @property
    def mount_point(self) -> Path:
        return self.launcher / "root"
