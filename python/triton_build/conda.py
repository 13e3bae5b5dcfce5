"""Install conda packages together as one store path, for the base's own Python."""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from rattler.package_streaming import extract

from triton_build.bytecode import precompile
from triton_build.elf import Toolchain, point, read, relocate
from triton_build.placeholders import fill_placeholder
from triton_build.tree import record, remove_matches

SITE_PACKAGES = f"lib/python3.{sys.version_info.minor}/site-packages/"


def _install(out: Path, package: Path) -> dict[str, Any]:
    """Returns what an SBOM needs to know of it."""
    compiled = []
    for entry in json.loads((package / "info/paths.json").read_bytes())["paths"]:
        # A package for any Python leaves that directory's place to the installer.
        name = entry["_path"]
        is_for_any = name.startswith("site-packages/")
        target = out / (SITE_PACKAGES + name.partition("/")[2] if is_for_any else name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.move(package / name, target)
        if placeholder := entry.get("prefix_placeholder"):
            content, is_binary = target.read_bytes(), entry["file_mode"] == "binary"
            target.write_bytes(
                fill_placeholder(content, placeholder.encode(), bytes(out), is_binary)
            )
        if target.is_file() and not target.is_symlink() and read(target):
            compiled.append(str(target.relative_to(out)))
    index = json.loads((package / "info/index.json").read_bytes())
    return {"license": index.get("license"), "files": compiled}


def _serve_through_links(out: Path, toolchain: Toolchain) -> None:
    """For a library that is opened by a link elsewhere, $ORIGIN is the link's directory."""
    links = (path for path in (out / SITE_PACKAGES).rglob("*.so*") if path.is_symlink())
    for binary in filter(None, map(read, sorted({link.resolve() for link in links}))):
        point(binary, [str(binary.path.parent), *binary.search_path], toolchain)


def build(
    out: Path,
    archives: list[str],
    exclude: list[str],
    optional: list[str],
    toolchain: dict[str, Any],
    components: list[dict[str, Any]],
) -> None:
    for archive, component in zip(archives, components, strict=True):
        with tempfile.TemporaryDirectory() as package:
            extract(Path(archive), Path(package))
            component |= _install(out, Path(package))
    remove_matches(out, exclude, "the environment")
    relocate(out, Toolchain(**toolchain), optional=optional)
    _serve_through_links(out, Toolchain(**toolchain))
    record(out, components)
    precompile(out / SITE_PACKAGES, strict=False)
