"""NVIDIA's driver, which belongs to the host and which a Nix program cannot see by itself."""

import hashlib
import os
import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

from triton_runtime.base.files import replacing

CUDA, NVML = "libcuda.so.1", "libnvidia-ml.so.1"
LIBRARY = re.compile(r"lib(cuda|cudadebugger|dxcore|nvcuvid|nvoptix|nvidia-[\w-]+)\.so[.\d]*")
LINKER_CACHE, CACHE_MAGIC = Path("/etc/ld.so.cache"), b"glibc-ld.so.cache1.1"
CACHE_HEADER, CACHE_ENTRY, X86_64 = struct.Struct("<20xI24x"), struct.Struct("<i4xI12x"), 0x0303
# NixOS's, and those where container runtimes mount it without telling the linker.
USUAL_DIRECTORIES = (
    *("/run/opengl-driver/lib", "/usr/local/nvidia/lib64", "/usr/local/nvidia/lib"),
    *("/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib/wsl/lib"),
)


def _in_directory(directory: Path) -> list[Path]:
    try:
        return sorted(file for file in directory.iterdir() if LIBRARY.fullmatch(file.name))
    except OSError:
        return []


def _in_linker_cache() -> Iterator[Path]:
    """Read here, because an image may get a cache from its runtime and have no ldconfig."""
    try:
        whole = LINKER_CACHE.read_bytes()
        cache = whole[whole.index(CACHE_MAGIC) :]  # An older table may come first.
        (count,) = CACHE_HEADER.unpack_from(cache)
        entries = cache[CACHE_HEADER.size :][: count * CACHE_ENTRY.size]
        for kind, start in CACHE_ENTRY.iter_unpack(entries):
            path = os.fsdecode(cache[start : cache.index(0, start)])
            if kind == X86_64 and LIBRARY.fullmatch(path.rpartition("/")[2]):
                yield Path(path)
    except (OSError, ValueError, struct.error):
        return


def find_libraries(library_path: str | None) -> dict[str, Path]:
    """By name, searched in the loader's order. Empty if there is no driver."""
    chosen = [Path(part).absolute() for part in (library_path or "").split(":") if part]
    listed = (file for directory in chosen for file in _in_directory(directory))
    usual = (file for directory in USUAL_DIRECTORIES for file in _in_directory(Path(directory)))
    found: dict[str, Path] = {}
    for file in (*listed, *_in_linker_cache(), *usual):
        # The toolkit's stubs are for linking, and answer every call with an error.
        if file.exists() and file.resolve().parent.name != "stubs":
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
