"""NVIDIA's driver, which belongs to the host and which a Nix program cannot see by itself."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from triton_runtime.base.files import replacing
from triton_runtime.base.process import Command

CUDA, NVML = "libcuda.so.1", "libnvidia-ml.so.1"
LIBRARY = re.compile(r"lib(cuda|cudadebugger|dxcore|nvcuvid|nvoptix|nvidia-[\w-]+)\.so[.\d]*")
NIXOS = Path("/run/opengl-driver/lib")


def _in_directory(directory: Path) -> list[Path]:
    try:
        return sorted(directory.iterdir())
    except OSError:
        return []


def _in_linker_cache() -> Iterator[Path]:
    _, listing = Command(["/sbin/ldconfig", "-p"], {"LC_ALL": "C"}).attempt(10)
    return map(Path, re.findall(r"(?m)x86-64.*\) => (/.*)$", listing))


def find_libraries(library_path: str | None) -> dict[str, Path]:
    """By name, searched in the loader's order. Empty if there is no driver."""
    chosen = [Path(part).absolute() for part in (library_path or "").split(":") if part]
    listed = (file for directory in chosen for file in _in_directory(directory))
    found: dict[str, Path] = {}
    for file in (*listed, *_in_linker_cache(), *_in_directory(NIXOS)):
        # The toolkit's stubs are for linking, and answer every call with an error.
        if LIBRARY.fullmatch(file.name) and file.exists() and file.resolve().parent.name != "stubs":
            found.setdefault(file.name, file)
    return found if CUDA in found or NVML in found else {}


def expose(libraries: Mapping[str, Path], cache: Path) -> Path | None:
    """A directory of links to these alone. The host's whole directory would bring its glibc."""
    if not libraries:
        return None
    links = {**libraries, **({"libcuda.so": libraries[CUDA]} if CUDA in libraries else {})}
    digest = hashlib.sha256(os.fsencode(repr(sorted(links.items())))).hexdigest()[:12]
    directory = cache / "driver" / digest
    for name, target in links.items():
        if not (directory / name).is_symlink():
            with replacing(directory / name) as draft:
                draft.symlink_to(target)
    return directory
