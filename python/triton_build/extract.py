"""Take prebuilt binaries out of a zip archive and relocate them."""

import shutil
import zipfile
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from triton_build import BuildError
from triton_build.elf import Toolchain, relocate
from triton_build.tree import record, write


def build(
    out: Path,
    archive: str,
    directories: dict[str, list[str]],
    exclude: list[str],
    texts: dict[str, str],
    toolchain: dict[str, Any],
    components: list[dict[str, str]],
) -> None:
    """`directories` maps each output directory to patterns for the members that go in it."""
    with zipfile.ZipFile(archive) as source:
        members = [
            member
            for member in source.infolist()
            if not member.is_dir() and not any(fnmatchcase(member.filename, p) for p in exclude)
        ]
        for directory, patterns in directories.items():
            (out / directory).mkdir(parents=True, exist_ok=True)
            for pattern in patterns:
                matches = [member for member in members if fnmatchcase(member.filename, pattern)]
                if not matches:
                    raise BuildError(f"{archive} has no {pattern}. Has its layout changed?")
                for member in matches:
                    path = out / directory / PurePosixPath(member.filename).name
                    with source.open(member) as packed, path.open("wb") as unpacked:
                        shutil.copyfileobj(packed, unpacked)
                    path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)
    for name, text in texts.items():
        write(out / name, [text])
    record(out, components)
    relocate(out, Toolchain(**toolchain))
