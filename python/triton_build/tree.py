"""Writing an output tree, and the lists that others read from it."""

import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from triton_build import BuildError


def copy(source: Path, target: Path) -> None:
    """Copy a file or tree out of the store, writable and with its links kept as links."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(source.readlink())
    elif source.is_dir():
        target.mkdir(exist_ok=True)
        for entry in source.iterdir():
            copy(entry, target / entry.name)
    else:
        shutil.copyfile(source, target)
        target.chmod(source.stat().st_mode | 0o200)


def link(path: Path, target: Path | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def write(path: Path, lines: Iterable[str], executable: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    path.chmod(0o755 if executable else 0o644)


def regular_files(root: Path, pattern: str = "*") -> Iterator[Path]:
    """In a fixed order, so that builds repeat."""
    return (
        path for path in sorted(root.rglob(pattern)) if path.is_file() and not path.is_symlink()
    )


def add_wheels(directory: Path, wheels: list[str]) -> None:
    """Give them to code in Triton's stub, through the list that triton_stub.py reads."""
    if wheels:
        write(directory / "python-path.txt", wheels)


def record(out: Path, components: list[dict[str, str]]) -> None:
    """What the package was made from, for a bundle's SBOM, as CycloneDX components."""
    listed = [{"type": "library", **component} for component in components]
    write(out / "nix-support/components.json", [json.dumps(listed, indent=1)])


def remove_matches(root: Path, patterns: Iterable[str], owner: str) -> None:
    for pattern in patterns:
        if not (matches := sorted(root.glob(pattern), reverse=True)):
            raise BuildError(f"{owner} has nothing that matches {pattern}. Drop it from exclude.")
        for path in matches:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
