"""Lay out some of an image's files at their own paths, pointed at the store."""

import shutil
from pathlib import Path
from typing import Any

from triton_build import BuildError
from triton_build.elf import Toolchain, patch, point, read
from triton_build.loader import LOADER
from triton_build.tree import link, record


def _inside(root: Path, path: str) -> Path:
    if ".." in Path(path).parts or ":" in path:
        raise BuildError(f"the pin has the path {path!r}. Pin the server again.")
    return root / path.lstrip("/")


def build(
    out: Path,
    files: dict[str, dict[str, Any]],
    links: dict[str, dict[str, str]],
    others: dict[str, str],
    runtime: str,
    toolchain: dict[str, Any],
    python: str,
    components: list[dict[str, str]],
) -> None:
    """`others` has the store paths of the other groups. A group that it lacks is this one."""

    def locate(place: dict[str, str]) -> Path:
        return _inside(Path(others.get(place["group"], out)), place["path"])

    shared = Path(runtime, "lib")
    tools = Toolchain(toolchain["patchelf"], str(shared / LOADER), [])
    for path, file in files.items():
        (target := _inside(out, path)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file["source"], target)
        target.chmod(0o755 if file["executable"] else 0o644)
        if "search" not in file or not (binary := read(target)):
            continue
        search = [shared, *map(locate, file["search"])]
        if any(name.startswith("libpython3") for name in binary.needed):
            search.append(Path(python).parents[1] / "lib")
        point(binary, list(map(str, search)), tools)
        # Parts of glibc work only with their own libc, and our Python and wheels would find the
        # base's. So a program loads them all first.
        for name in sorted(p.name for p in shared.glob("lib*")) if binary.is_program else ():
            if name not in binary.needed:
                patch(target, tools, "--add-needed", name)
    for path, place in links.items():
        if path not in files:
            link(_inside(out, path), locate(place))
    record(out, components)
