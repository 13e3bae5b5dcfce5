"""Keeping apart the installs that share a cache directory.

The first has the directory itself, and each other has one under `installs/`.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from triton_runtime.base.errors import Error
from triton_runtime.base.files import locked, names_in
from triton_runtime.base.formats import Format

FORMAT = Format(1)
RECORD, OTHERS = ".assembled/owner.json", "installs"
NIX_STORE = "/nix/store/"


class Owner(NamedTuple):
    prefix: str
    """As it was typed, so that a link such as a profile stays one install through upgrades."""
    offers: str = ""
    """Only for a store path: the names of its backends and models."""

    @classmethod
    def at(cls, prefix: Path) -> "Owner":
        if not str(prefix).startswith(NIX_STORE):
            return cls(str(prefix))
        names = (*names_in(prefix / "backends"), "/", *names_in(prefix / "share/models"))
        return cls(str(prefix), " ".join(names))

    @classmethod
    def of(cls, directory: Path) -> "Owner | None":
        with suppress(OSError, Error, KeyError):
            fields = FORMAT.read(directory / RECORD)
            return cls(fields["prefix"], fields["offers"])
        return None

    def is_same(self, other: "Owner") -> bool:
        """A store path changes with each upgrade, so there it goes by what is installed."""
        if self.prefix.startswith(NIX_STORE) and other.prefix.startswith(NIX_STORE):
            return self.offers == other.offers
        return os.path.realpath(self.prefix) == os.path.realpath(other.prefix)

    def part_of(self, cache: Path) -> Path:
        """The way from `cache` to this install's directory."""
        first = Owner.of(cache)
        if first and first.is_same(self):
            return Path()
        for name in names_in(cache / OTHERS):
            if (owner := Owner.of(cache / OTHERS / name)) and owner.is_same(self):
                return Path(OTHERS, name)
        if not (first and Path(first.prefix).exists()):
            return Path()
        return Path(OTHERS, hashlib.sha256(os.fsencode(self.prefix)).hexdigest()[:12])

    def claim(self, cache: Path) -> "Owner | None":
        """Returns the first install, if that makes this one newly take a directory of its own."""
        if (known := Owner.of(cache / self.part_of(cache))) == self:
            return None
        # By its link, an install is known for longer than by its store path.
        if known and known.is_same(self) and not known.prefix.startswith(NIX_STORE):
            return None
        with locked((cache / RECORD).with_suffix(".lock")):
            part = self.part_of(cache)
            FORMAT.write(cache / part / RECORD, self._asdict())
        return Owner.of(cache) if part.parts and not known else None
