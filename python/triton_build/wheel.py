"""Install one wheel as one store path, whose root goes on `sys.path`."""

import sys
from pathlib import Path
from typing import Any

from installer import install
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile

from triton_build import BuildError
from triton_build.bytecode import precompile
from triton_build.elf import Toolchain, relocate
from triton_build.tree import link, remove_matches


def _link_siblings(out: Path, name: str, providers: list[Path], patterns: list[str]) -> None:
    """Put other wheels' files where pip would, for code that opens them by a relative path."""
    for pattern in patterns:
        matches = [(root, path) for root in providers for path in sorted(root.glob(pattern))]
        if not matches:
            raise BuildError(f"no wheel that {name} requires has {pattern}. Drop it from siblings.")
        for root, path in matches:
            if not (place := out / path.relative_to(root)).exists():
                link(place, path.resolve())


def build(
    out: Path,
    wheel: str,
    name: str,
    toolchain: dict[str, Any],
    providers: list[str],
    exclude: list[str],
    optional: list[str],
    siblings: list[str],
) -> None:
    # The installer reads the distribution's name from the file's, and Nix puts a hash before it.
    named = Path(name)
    named.symlink_to(wheel)
    directories = dict.fromkeys(("purelib", "platlib", "data"), str(out))
    directories |= {"scripts": str(out / "bin"), "headers": str(out / "include")}
    with WheelFile.open(named) as source:
        install(source, SchemeDictionaryDestination(directories, sys.executable, "posix"), {})

    remove_matches(out, exclude, name)
    _link_siblings(out, name, list(map(Path, providers)), siblings)
    relocate(out, Toolchain(**toolchain), map(Path, providers), optional)
    precompile(out, strict=False)
