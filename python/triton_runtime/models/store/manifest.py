"""What a model holds, and the content hash of that."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.base.walk import with_steps
from triton_runtime.repository.requirements import PACKAGES

# What tools leave in a directory. It is neither copied nor hashed.
LITTER = frozenset({".DS_Store", ".git", ".ipynb_checkpoints", "__MACOSX", "__pycache__"})


class Content(NamedTuple):
    size: int
    sha256: str


def is_measured(path: str) -> bool:
    """Return whether this file holds reference answers, whose last digits differ between CPUs.

    Only its name counts towards the content hash, so that a hash can be pinned for many hosts.
    """
    return path.endswith("/triton-reference-answers.json")


def hash_json(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def walk(
    root: Path, _above: tuple[Path, ...] = (), is_packages: bool = False
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Everything under `root` by relative path, through links, with parents first."""
    if (real := root.resolve()) in _above:
        raise Error(f"{root} links to a directory that contains it. Remove the link.")
    for entry in sorted(os.scandir(root), key=lambda entry: entry.name):
        # The bytecode of a model's packages is made once, and is what runs, so it counts.
        if entry.name not in LITTER or (is_packages and entry.name == "__pycache__"):
            yield entry.name, entry
            within = is_packages or (entry.name == PACKAGES and not _above)
            for name, inner in walk(Path(entry), (*_above, real), within) if entry.is_dir() else ():
                yield f"{entry.name}/{name}", inner


@dataclass(frozen=True)
class Manifest:
    directories: frozenset[str]
    files: Mapping[str, Content]
    steps: Mapping[str, str] = field(default_factory=dict)
    """An ensemble's hash covers those of its steps, which hold all of its weights."""

    @classmethod
    def of(cls, root: Path, digest: Callable[[Path], str], steps: Mapping[str, str]) -> "Manifest":
        entries = list(walk(root))
        files = {
            name: Content(entry.stat().st_size, digest(Path(entry)))
            for name, entry in entries
            if entry.is_file()
        }
        return cls(frozenset(name for name, entry in entries if entry.is_dir()), files, steps)

    @classmethod
    def from_entries(cls, entries: list[Json]) -> "Manifest":
        return cls(
            frozenset(e["path"] for e in entries if e["type"] == "directory"),
            {e["path"]: Content(e["size"], e["sha256"]) for e in entries if e["type"] == "file"},
            {e["path"]: e["sha256"] for e in entries if e["type"] == "step"},
        )

    def entries(self) -> list[Json]:
        entries: list[Json] = [{"type": "directory", "path": path} for path in self.directories]
        entries += [{"type": "file", "path": p, **one._asdict()} for p, one in self.files.items()]
        entries += [{"type": "step", "path": p, "sha256": one} for p, one in self.steps.items()]
        return sorted(entries, key=lambda entry: (entry["path"], entry["type"]))

    @cached_property
    def sha256(self) -> str:
        entries = self.entries()
        for entry in entries:
            if entry["type"] == "file" and is_measured(entry["path"]):
                del entry["size"], entry["sha256"]
        return hash_json(entries)

    @property
    def size(self) -> int:
        return sum(found.size for found in self.files.values())

    def differences(self, root: Path, digest: Callable[[Path], str]) -> Iterator[tuple[Path, str]]:
        """Each path under `root` that is not as listed, and how."""
        present = dict(walk(root)) if root.is_dir() else {}
        for name in sorted(present.keys() | self.directories | self.files.keys()):
            entry, expected = present.get(name), self.files.get(name)
            if entry is None:
                yield root / name, "missing"
            elif expected is None and name not in self.directories:
                yield root / name, "added"
            elif expected is None:
                yield from [] if entry.is_dir() else [(root / name, "changed")]
            elif problem := _compare(entry, expected, digest):
                yield root / name, problem


def manifests_of(
    name: str,
    path_of: Callable[[str], Path],
    steps_of: Callable[[str], Sequence[str]],
    digest: Callable[[Path], str],
) -> dict[str, Manifest]:
    """A model's own and its steps', from their directories."""
    found: dict[str, Manifest] = {}
    for model in with_steps([name], steps_of):
        steps = {step: found[step].sha256 for step in steps_of(model)}
        found[model] = Manifest.of(path_of(model), digest, steps)
    return found


def _compare(
    entry: os.DirEntry[str], expected: Content, digest: Callable[[Path], str]
) -> str | None:
    try:
        has_size = entry.is_file() and entry.stat().st_size == expected.size
        return None if has_size and digest(Path(entry)) == expected.sha256 else "changed"
    except OSError:
        return "unreadable"
