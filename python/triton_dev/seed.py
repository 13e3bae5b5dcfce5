"""The seed of the offline base: conda-forge's files, unmodified, pruned into one tree.

Any change here changes the tree's hash, so run `scripts/lock conda` afterwards.
"""

import json
import shutil
import tempfile
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from triton_dev import conda, nix, pins

SYSROOT = "x86_64-conda-linux-gnu/sysroot/lib64/"
LOCALE = "x86_64-conda-linux-gnu/sysroot/usr/lib64/locale/C.utf8/"
RENAMED = {"bin/x86_64-conda-linux-gnu-strip": "bin/strip"}
KEPT = ("bin/bash", "bin/patchelf", "bin/python3.12", "bin/strip", "lib/*", "ssl/c*ert.pem")
DROPPED = (
    "*.a",
    "*.pyc",
    "lib/bash/*",
    "lib/cmake/*",
    "lib/pkgconfig/*",
    "lib/terminfo",
    "lib/lib[alt]san.*",
    "lib/libubsan.*",
    "lib/python3.1",
    "lib/python3.12/config-*",
    "lib/python3.12/ensurepip/*",
    "lib/python3.12/idlelib/*",
    "lib/python3.12/lib-dynload/_tkinter.*",
    "lib/python3.12/lib-dynload/_test*",
    "lib/python3.12/lib2to3/*",
    "lib/python3.12/test/*",
    "lib/python3.12/tkinter/*",
    "lib/python3.12/turtle*",
)


def place(path: str) -> str | None:
    """Where a package's file goes in the seed, if anywhere."""
    path = RENAMED.get(path, path).replace(SYSROOT, "lib/").replace(LOCALE, "lib/locale/C.utf8/")
    kept = any(fnmatchcase(path, pattern) for pattern in KEPT)
    dropped = any(fnmatchcase(path, pattern) for pattern in DROPPED)
    return path if kept and not dropped else None


def _assemble(packages: Iterable[pins.Pin], tree: Path, scratch: Path) -> None:
    # Conda compiles a long placeholder into some files, for the installer to overwrite.
    placeholders: dict[str, dict[str, str]] = {}
    for pin in packages:
        conda.unpack(pin, scratch)
        for entry in json.loads((scratch / "info/paths.json").read_bytes())["paths"]:
            if path := place(entry["_path"]):
                (tree / path).parent.mkdir(parents=True, exist_ok=True)
                (scratch / entry["_path"]).rename(tree / path)
                if "prefix_placeholder" in entry:
                    mode, prefix = entry["file_mode"], entry["prefix_placeholder"]
                    placeholders[path] = {"mode": mode, "prefix": prefix}
        shutil.rmtree(scratch)
    (tree / "placeholders.json").write_text(json.dumps(placeholders, sort_keys=True))


def write_archive(packages: Iterable[pins.Pin], target: Path) -> None:
    """Write the seed as a Nix archive, whose SHA-256 is the hash that Nix knows the tree by."""
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        tree = Path(scratch, "seed")
        _assemble(packages, tree, Path(scratch, "package"))
        nix.Store().dump(tree, target)
