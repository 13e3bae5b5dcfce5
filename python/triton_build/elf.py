"""Pointing prebuilt programs and libraries at the store, and at nothing else."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from triton_build import BuildError
from triton_build.tree import regular_files


@dataclass(frozen=True)
class Toolchain:
    """The part of a base that relocation needs."""

    patchelf: Sequence[str]
    loader: str
    libraries: Sequence[str]


@dataclass(frozen=True)
class Binary:
    path: Path
    needed: Sequence[str]
    search_path: Sequence[str]
    is_program: bool


def read(path: Path) -> Binary | None:
    """None unless `path` is a dynamically linked x86-64 file."""
    with path.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return None
        elf = ELFFile(file)
        segments = list(elf.iter_segments())
        dynamic = next((s for s in segments if isinstance(s, DynamicSegment)), None)
        if dynamic is None or elf["e_machine"] != "EM_X86_64":
            return None

        def strings(name: str) -> list[str]:
            return [getattr(tag, name) for tag in dynamic.iter_tags(f"DT_{name.upper()}")]

        search_path = ":".join(strings("runpath") + strings("rpath")).split(":")
        is_program = any(segment["p_type"] == "PT_INTERP" for segment in segments)
        return Binary(path, strings("needed"), list(filter(None, search_path)), is_program)


def binaries(root: Path) -> list[Binary]:
    return list(filter(None, map(read, regular_files(root))))


def _library_directories(trees: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(p.parent for tree in trees for p in sorted(tree.rglob("*.so*"))))


def _search_path(
    binary: Binary, root: Path, directories: Sequence[Path]
) -> tuple[list[str], list[str]]:
    """The binary's new search path, and the libraries that no directory has."""
    here = binary.path.parent
    # Its own relative entries stay, as they may serve libraries that it opens at run time.
    entries = {}
    for entry in (entry.replace("${ORIGIN}", "$ORIGIN") for entry in binary.search_path):
        directory = Path(os.path.normpath(entry.replace("$ORIGIN", str(here))))
        if entry.startswith("$ORIGIN") and directory.is_relative_to(root) and directory.is_dir():
            entries[directory] = entry
    missing = []
    for name in binary.needed:
        found = next((d for d in (*entries, *directories) if (d / name).exists()), None)
        if found is None:
            missing.append(name)
        elif found.is_relative_to(root):
            entries.setdefault(found, f"$ORIGIN/{os.path.relpath(found, here)}".removesuffix("/."))
        else:
            entries.setdefault(found, str(found))
    return list(entries.values()), missing


def patch(path: Path, toolchain: Toolchain, *edit: str) -> None:
    subprocess.run([*toolchain.patchelf, *edit, path], check=True)


def point(binary: Binary, search_path: Sequence[str], toolchain: Toolchain) -> None:
    """Replace its search path and, if it is a program, its loader."""
    if search_path:
        # RPATH, because LD_LIBRARY_PATH on the host would outrank a RUNPATH.
        patch(binary.path, toolchain, "--force-rpath", "--set-rpath", ":".join(search_path))
    elif binary.search_path:
        patch(binary.path, toolchain, "--remove-rpath")
    if binary.is_program:
        patch(binary.path, toolchain, "--set-interpreter", toolchain.loader)


def relocate(
    root: Path,
    toolchain: Toolchain,
    providers: Iterable[Path] = (),
    optional: Sequence[str] = (),
    untouched: Sequence[str] = (),
) -> None:
    """Resolve every binary in `root` within `root`, then the `providers` trees, then the base.

    Libraries that match `optional` may be missing. Files named in `untouched` stay as they are.
    """
    directories = _library_directories([root, *providers]) + list(map(Path, toolchain.libraries))
    problems = []
    for binary in binaries(root):
        if binary.path.name in untouched:
            continue
        entries, missing = _search_path(binary, root, directories)
        missing = [name for name in missing if not any(fnmatchcase(name, p) for p in optional)]
        if missing:
            problems.append(f"  {binary.path.relative_to(root)} needs {', '.join(missing)}")
            continue
        point(binary, entries, toolchain)
    if problems:
        advice = "Add the wheel that has them, or list them in optionalLibraries."
        raise BuildError("\n".join(["some libraries are missing:", *problems, advice]))
