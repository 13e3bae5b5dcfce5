"""A Nix profile of releases, and what we record beside it."""

import os
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import nearest_existing, replacing, sync_directory
from triton_runtime.base.formats import Format
from triton_runtime.base.text import Json
from triton_runtime.shipping.nix.keys import Key
from triton_runtime.shipping.nix.store import PackageStore

FORMAT = Format(1)


@dataclass
class Receipts:
    key: str | None = None
    """The public one that a bundle must be signed with."""
    releases: dict[str, Json] = field(default_factory=dict)
    """By store path. One stays from before its install until its files are gone."""


@dataclass(frozen=True)
class ReleaseProfile:
    link: Path

    @property
    def _receipts(self) -> Path:
        return self.link.with_name(f"{self.link.name}.json")

    def receipts(self) -> Receipts:
        try:
            fields = FORMAT.read(self._receipts)
            return Receipts(fields["key"], fields["releases"])
        except FileNotFoundError:
            return Receipts()
        except KeyError:
            raise Error(f"{self._receipts} is damaged. Restore it, or remove it.") from None

    def record(self, receipts: Receipts) -> None:
        FORMAT.write(self._receipts, asdict(receipts))
        sync_directory(self.link.parent)

    def trusted(self) -> Key | None:
        return Key.parse(self.receipts().key or "")

    def require_writable(self) -> None:
        if os.path.lexists(self.link) and self.current_number is None:
            fix = "Choose another with --profile."
            raise Error(f"{self.link} exists and is not a Nix profile. {fix}")
        if not os.access(nearest_existing(self.link.parent), os.W_OK):
            fix = "Run as root, or give --profile or --store."
            raise Error(f"this user cannot write {self.link}. {fix}")

    def clear_drafts(self) -> None:
        for draft in self.link.parent.glob(".draft-*"):
            draft.unlink()

    def _number_in(self, link: Path) -> int | None:
        found = re.fullmatch(rf"{re.escape(self.link.name)}-(\d+)-link", link.name)
        return int(found[1]) if found else None

    def _generation(self, number: int) -> Path:
        return self.link.with_name(f"{self.link.name}-{number}-link")

    def generations(self) -> dict[int, str]:
        """The release of each, oldest first."""
        numbers = sorted(filter(None, map(self._number_in, self.link.parent.glob("*-link"))))
        return {number: str(self._generation(number).readlink()) for number in numbers}

    @property
    def current_number(self) -> int | None:
        return self._number_in(self.link.readlink()) if self.link.is_symlink() else None

    @property
    def current(self) -> str | None:
        return self.generations().get(self.current_number or 0)

    def earlier(self) -> list[int]:
        """A generation for each other release, in the order that rollbacks would take."""
        generations, last = self.generations(), self.current_number or 0
        by_release: dict[str, int] = {}
        for number in sorted((number for number in generations if number <= last), reverse=True):
            by_release.setdefault(generations[number], number)
        return list(by_release.values())[1:]

    def add(self, release: str, store: PackageStore) -> int:
        """A generation for it, from which a rollback leads to the current release."""
        generations, current = self.generations(), self.current
        newest = max(generations, default=0)
        added = [current, release] if current and generations[newest] != current else [release]
        for number, path in enumerate(added, newest + 1):
            store.keep(path, self._generation(number))
        sync_directory(self.link.parent)
        return newest + len(added)

    def switch(self, number: int) -> None:
        with replacing(self.link) as draft:
            draft.symlink_to(self._generation(number).name)
        sync_directory(self.link.parent)

    def drop(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._generation(number).unlink()
        sync_directory(self.link.parent)
