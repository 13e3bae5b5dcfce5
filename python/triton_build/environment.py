"""A venv of some wheels, with the C compiler and headers that their kernel compilers call.

Its site-packages is links, laid out as pip would, since wheels share directories and .pth files.
"""

import sys
from pathlib import Path

from rattler.package_streaming import extract

from triton_build.tree import copy, link, write

PYTHON = f"python3.{sys.version_info.minor}"
# No newer than either base's glibc. With a target, zig looks for nothing on the host.
TARGET = "x86_64-linux-gnu.2.34"
# Zig finds no library by its exact file name. Our directory of the driver has libcuda.so too.
ARGUMENTS = '"${@/#-l:libcuda.so.1/-lcuda}"'


def _merge(directories: list[Path], target: Path) -> None:
    """Of two files at one path the first stays, where pip would keep the last that it installed."""
    suppliers: dict[str, list[Path]] = {}
    for entry in (entry for directory in directories for entry in sorted(directory.iterdir())):
        suppliers.setdefault(entry.name, []).append(entry)
    for name, (first, *others) in suppliers.items():
        if others and first.is_dir():
            _merge([first, *filter(Path.is_dir, others)], target / name)
        else:
            link(target / name, first)


def build(out: Path, python: str, bash: str, wheels: list[str], zig: str, headers: str) -> None:
    """`headers` is conda-forge's archive of this Python, and `zig` the wheel ziglang."""
    _merge(list(map(Path, wheels)), out / "lib" / PYTHON / "site-packages")
    write(
        out / "pyvenv.cfg",
        [f"home = {Path(python).parent}", "include-system-site-packages = false"],
    )
    link(out / "bin/python3", python)
    # The unpacker tells the format by the name's ending, which Nix has kept.
    extract(Path(headers), Path("python"))
    copy(Path("python/include", PYTHON), include := out / "include" / PYTHON)
    for name in ("cc", "c++"):
        command = f"exec {zig}/ziglang/zig {name} -target {TARGET} -isystem {include} {ARGUMENTS}"
        write(out / "bin" / name, [f"#!{bash}", command], executable=True)
