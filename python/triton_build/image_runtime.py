"""The glibc and the C++ library for an image's programs: the image's or the base's, if newer.

Both kinds of code meet in one process, and each runs on any version at least as new as its own.
"""

import re
import shutil
from pathlib import Path
from typing import Any

from triton_build.loader import LOADER, seal
from triton_build.tree import link

GCC = ("libstdc++.so.6", "libgcc_s.so.1")


def _version(library: Path | None, prefix: bytes) -> int:
    """The newest of the symbol versions that it defines."""
    numbers = re.findall(rb"%b\.(\d+)\0" % prefix, library.read_bytes()) if library else []
    return max(map(int, numbers), default=0)


def build(out: Path, files: dict[str, str], toolchain: dict[str, Any]) -> None:
    images = {name: Path(file) for name, file in files.items()}
    bases = {
        name: Path(directory, name)
        for directory in reversed(toolchain["libraries"])
        for name in (*images, *GCC)
        if Path(directory, name).exists()
    } | {LOADER: Path(toolchain["loader"])}

    (out / "lib").mkdir(parents=True)
    for judge, prefix, names in (
        ("libc.so.6", rb"GLIBC_2", [name for name in images if name not in GCC]),
        (GCC[0], rb"GLIBCXX_3\.4", GCC),
    ):
        is_newer = _version(images.get(judge), prefix) > _version(bases.get(judge), prefix)
        for name in names:
            if is_newer and name in images:
                Path(shutil.copyfile(images[name], out / "lib" / name)).chmod(0o755)
            elif name in bases:
                link(out / "lib" / name, bases[name])
    if not (out / "lib" / LOADER).is_symlink():
        seal(out / "lib" / LOADER)
