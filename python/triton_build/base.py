"""The first job of the offline base: turn the seed into a Python and a bash that run anywhere."""

import json
import re
import subprocess
from pathlib import Path

from triton_build.bytecode import precompile
from triton_build.elf import Toolchain, binaries, relocate
from triton_build.loader import LOADER, seal
from triton_build.placeholders import fill_placeholder
from triton_build.tree import copy, link, record

BUILD_TOOLS = ("bin/patchelf", "bin/strip", "lib/libzstd*", "placeholders.json")


def _is_glibc(path: Path) -> bool:
    """Glibc's own files are left alone: patchelf breaks some, and none needs it."""
    return path.parent.name == "lib" and bool(
        re.match(r"ld-linux|lib(c|dl|m|pthread|resolv|rt|util)\.so", path.name)
    )


def build(
    out: Path, seed: str, patchelf: list[str], strip: list[str], components: list[dict[str, str]]
) -> None:
    copy(Path(seed), out)
    for name, found in json.loads((out / "placeholders.json").read_bytes()).items():
        content, binary = (out / name).read_bytes(), found["mode"] == "binary"
        content = fill_placeholder(content, found["prefix"].encode(), bytes(out), binary)
        (out / name).write_bytes(content)
    for pattern in BUILD_TOOLS:
        for path in out.glob(pattern):
            path.unlink()
    loader = out / "lib" / LOADER
    seal(loader)

    files = [binary.path for binary in binaries(out)]
    subprocess.run([*strip, "--strip-debug", *(f for f in files if not _is_glibc(f))], check=True)
    glibc = [path.name for path in files if _is_glibc(path)]
    relocate(out, Toolchain(patchelf, str(loader), []), untouched=glibc)
    record(out, components)
    link(out / "bin/python3", "python3.12")
    precompile(out / "lib/python3.12")
