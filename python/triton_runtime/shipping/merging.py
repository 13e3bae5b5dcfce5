"""Merging packages by Flox's rules, so that the result has the shape of `$FLOX_ENV`."""

from collections.abc import Sequence
from pathlib import Path

from triton_runtime.base.errors import Error

DROPPED = ("log", "nix-support")

Merged = dict[str, "Merged | Path"]
"""A directory of directories and links."""


def _merge(directories: Sequence[Path], collisions: list[list[Path]]) -> Merged:
    """Link what one package supplies, and descend where several do."""
    suppliers: dict[str, dict[Path, Path]] = {}
    for directory in directories:
        for entry in sorted(directory.iterdir()):
            if entry.name not in DROPPED:
                # Two ways to one file are no collision.
                suppliers.setdefault(entry.name, {}).setdefault(entry.resolve(), entry)
    merged: Merged = {}
    for name, by_real_path in suppliers.items():
        entries = list(by_real_path.values())
        if len(entries) == 1:
            merged[name] = entries[0]
        elif all(entry.is_dir() for entry in entries):
            merged[name] = _merge(entries, collisions)
        else:
            collisions.append(entries)
    return merged


def merge(packages: Sequence[Path]) -> Merged:
    collisions: list[list[Path]] = []
    merged = _merge(packages, collisions)
    if collisions:
        lines = ["  " + " and ".join(map(str, entries)) for entries in collisions]
        advice = "Leave out one package of each pair, or rename its model or backend."
        raise Error("\n".join(["packages collide:", *lines, advice]))
    return merged
