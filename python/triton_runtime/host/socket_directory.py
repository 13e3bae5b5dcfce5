"""The directory of an instance's sockets, and a short way to it if its own path will not do."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from triton_runtime.base.errors import Error

# A socket's path may have 107 bytes, and the longest name in the directory is grpc:8001.
# Triton's libraries read an address as a URL.
USABLE = re.compile(r"[\w/.+@=~-]{1,97}", re.ASCII)


def address_of(directory: Path) -> Path:
    """Return the path by which every process names the directory: its own, or that of a link."""
    if USABLE.fullmatch(str(directory)):
        return directory
    return Path(f"/tmp/triton-sockets-{hashlib.sha256(os.fsencode(directory)).hexdigest()[:12]}")


def prepare(directory: Path) -> None:
    """Make the directory and any link. Each process does, since a unit has a /tmp of its own."""
    directory.mkdir(0o700, parents=True, exist_ok=True)
    directory.chmod(0o700)
    if (link := address_of(directory)) == directory:
        return
    with suppress(FileExistsError):
        link.symlink_to(directory)
    if link.lstat().st_uid != os.geteuid() or link.resolve() != directory.resolve():
        fix = "Remove it, or set sockets to a short, plain path."
        raise Error(f"{link} should be this user's link to {directory}, and is not. {fix}")
