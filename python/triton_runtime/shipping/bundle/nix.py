"""The host's Nix, called in the ways that work from 2.8 to 2.26."""

import base64
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command, find_program
from triton_runtime.shipping.bundle.nar import STORE, PathInfo

CACHE = "cache"
OPTIONS = {
    "extra-experimental-features": "nix-command",
    "substituters": "",
    # Above 0, Nix collects garbage by itself when the disk runs low.
    "min-free": "0",
}


class NixError(Error):
    """Holds what Nix said."""


def cache_url(name: str) -> str:
    """Of a directory in the scratch one. Nix 2.8 has no way to quote a path in a URL."""
    return f"file:///proc/self/cwd/{name}"


@dataclass(frozen=True)
class Nix:
    environment: Mapping[str, str]
    scratch: Path

    def run(self, program: str, *arguments: str | Path, stdin: str = "", **options: str) -> str:
        """`options` are Nix's settings, with _ for -."""
        chosen = OPTIONS | {name.replace("_", "-"): value for name, value in options.items()}
        flags = [word for name, value in chosen.items() for word in ("--option", name, value)]
        found = Path(find_program(program, self.environment, "Nix's program")).absolute()
        environment = {**self.environment, "TMPDIR": str(self.scratch)}
        result = Command([found, *flags, *arguments], environment).ask(stdin, self.scratch)
        if result.returncode:
            said = re.sub(r"\x1b\[[\d;]*m", "", result.stderr).rpartition("error:")[2]
            raise NixError(f"{program} failed: {' '.join(said.split())}")
        return result.stdout

    def closure(self, roots: Iterable[Path]) -> dict[str, PathInfo]:
        listed = json.loads(self.run("nix", "path-info", "--json", "--recursive", *roots))
        by_path = listed if isinstance(listed, dict) else {found["path"]: found for found in listed}
        return {
            path: PathInfo(
                path,
                base64.b64decode(found["narHash"].removeprefix("sha256-")).hex(),
                found["narSize"],
                tuple(found["references"]),
            )
            for path, found in sorted(by_path.items())
        }


@contextmanager
def working_in(cache: Path, environment: Mapping[str, str]) -> Iterator[Nix]:
    """With a scratch directory in `cache`, since /tmp is often memory."""
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bundle-", dir=cache) as scratch:
        yield Nix(environment, Path(scratch))


def store_path(typed: Path) -> Path:
    """What a link such as `result` leads to."""
    path = typed.resolve()
    if not path.exists():
        raise Error(f"{typed} does not exist. Build it first, with scripts/build or nix build.")
    if path.parent != STORE:
        raise Error(f"{typed} is not a package in {STORE}. Give a store path, or a link to one.")
    return path
