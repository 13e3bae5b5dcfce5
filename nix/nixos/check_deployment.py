"""Refuses a deployment file that the NixOS module's options would silently override.

The unit runs this before each start and reload, because a rebuild cannot read every such file.
"""

import argparse
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import tomllib


def _normalized(address: str) -> str:
    return address.strip().replace("localhost", "127.0.0.1")


def conflicts(content: Mapping[str, object], address: str, adds_installed: bool) -> Iterator[str]:
    """Yield a line for each key of the file that disagrees with the unit."""
    listen = content.get("listen", address)
    if isinstance(listen, str) and _normalized(listen) != _normalized(address):
        yield (
            f'listen is "{listen}", but services.triton.host and port give {address}. '
            "Remove listen, or set those options to match it."
        )
    if adds_installed and content.get("installed") is False:
        yield (
            "installed is false, but the service adds the installed models. "
            "Remove that key, or set services.triton.settings.TRITON_RUN_INSTALLED = false."
        )


def main() -> int:
    """Print the conflicts, and return the exit code."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("address", help="the HOST:PORT that the unit listens on")
    parser.add_argument("--adds-installed", action="store_true")
    given = parser.parse_args()
    try:
        content = tomllib.loads(given.file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return 0  # The command that follows explains such a fault better.
    found = list(conflicts(content, given.address, given.adds_installed))
    for line in found:
        print(f"error: {given.file}: {line}", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
