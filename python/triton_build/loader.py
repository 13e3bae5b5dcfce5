"""Keeping a glibc loader from the host's libraries, which nixpkgs' own never reads."""

import re
from pathlib import Path

from triton_build import BuildError

LOADER = "ld-linux-x86-64.so.2"

# Each is replaced by a path that is as long, and cannot exist.
HOST_FILES = {
    b"/etc/ld.so.cache\0": b"/dev/null/cache.\0",
    b"/etc/ld.so.preload\0": b"/dev/null/preload.\0",
}
# Such as /lib64/ and /usr/lib64/, one C string after the other.
HOST_DIRECTORIES = re.compile(rb"(?:/(?:usr/)?lib[\w/-]*/\0){2,}")


def _nowhere(directories: re.Match[bytes]) -> bytes:
    return re.sub(rb"[^\0]+", lambda found: b"/sys".ljust(len(found[0]), b"/"), directories[0])


def seal(loader: Path) -> None:
    content, count = HOST_DIRECTORIES.subn(_nowhere, loader.read_bytes())
    if not count or not all(path in content for path in HOST_FILES):
        raise BuildError(f"{loader.name} lacks the host's paths to seal. Is it glibc's loader?")
    for path, nowhere in HOST_FILES.items():
        content = content.replace(path, nowhere)
    loader.write_bytes(content)
