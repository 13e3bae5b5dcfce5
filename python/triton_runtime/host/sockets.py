"""Putting a supervised Triton's protocols on Unix sockets, which need no key and no port."""

from collections.abc import Iterable
from pathlib import Path

from triton_runtime.host.ports import UNIX


def socket_flags(directory: Path, protocols: Iterable[str]) -> list[str]:
    """Return the flags that put these protocols on sockets. They must come after any others."""
    pairs = ((f"--allow-{p}=true", f"--{p}-address={UNIX}{directory / p}") for p in protocols)
    return [flag for pair in pairs for flag in pair]
