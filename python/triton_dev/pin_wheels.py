"""Pin wheels, and all that they require, for the Python that runs Triton's models."""

import argparse
import json
import re
import tempfile
import urllib.parse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from triton_dev import bootstrap, environments, pins, script
from triton_runtime.base.errors import Error

# The offline base has glibc 2.34. NVIDIA's wheel says 2.35, but only for a library that we drop.
PLATFORMS = [f"manylinux_2_{minor}_x86_64" for minor in range(34, 4, -1)] + ["manylinux2014_x86_64"]
NVIDIA_PLATFORM = "manylinux_2_35_x86_64"


def from_report(report: Mapping[str, Any], requested: Iterable[str]) -> dict[str, pins.Pin]:
    """Turn pip's installation report into pins, each with the names that it requires."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    items = {str(canonicalize_name(item["metadata"]["name"])): item for item in report["install"]}
    requires: dict[str, set[str]] = {name: set() for name in items}
    pending = [Requirement(text) for text in requested]
    seen = set()
    while pending:
        requirement = pending.pop()
        name: str = canonicalize_name(requirement.name)
        if requirement in seen or name not in items:
            continue
        seen.add(requirement)
        contexts = [{**report["environment"], "extra": e} for e in ("", *requirement.extras)]
        for needed in map(Requirement, items[name]["metadata"].get("requires_dist", [])):
            if needed.marker is None or any(map(needed.marker.evaluate, contexts)):
                requires[name].add(canonicalize_name(needed.name))
                pending.append(needed)

    pinned = {}
    for name, item in sorted(items.items()):
        if item["is_direct"]:
            raise Error(f"{name} is a path or URL. Only wheels in a package index can be pinned.")
        origin = item["download_info"]
        pinned[name] = {
            "file": urllib.parse.unquote(origin["url"].rpartition("/")[2]),
            "sha256": origin["archive_info"]["hashes"]["sha256"],
            "requires": sorted(requires[name] - {name}),
        }
    return pinned


def resolve(
    requirements: Sequence[str], constraints: Iterable[str], platforms: Sequence[str] = PLATFORMS
) -> dict[str, pins.Pin]:
    from packaging.requirements import InvalidRequirement, Requirement

    for text in requirements:
        try:
            Requirement(text)
        except InvalidRequirement:
            raise Error(f"{text!r} is not a requirement. Write it like 'pillow>=11'.") from None
    # Pip evaluates markers for the Python that runs it, whatever its options say.
    python = environments.conda_prefix("python") / "bin/python3"
    with tempfile.TemporaryDirectory() as scratch:
        limits, report = Path(scratch, "constraints.txt"), Path(scratch, "report.json")
        limits.write_text("\n".join(constraints))
        options = ["--quiet", "--dry-run", "--ignore-installed", "--only-binary=:all:"]
        options += [f"--target={scratch}/unused", f"--report={report}", f"--constraint={limits}"]
        options += [f"--platform={platform}" for platform in platforms]
        pip = [f"--python={python}", "install", *options, "--", *requirements]
        bootstrap.pip(bootstrap.activate(), *pip).output()
        return from_report(json.loads(report.read_bytes()), requirements)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/pin-wheels", description=__doc__)
    parser.add_argument("file", type=Path, help="the pin file to write, ending in .json")
    parser.add_argument("requirement", nargs="+", help="as for pip, such as 'pillow>=11'")
    options = parser.parse_args()
    if options.file.suffix != ".json":
        raise Error(f"{options.file} does not end in .json. Name the file to write first.")
    earlier = pins.read(options.file, "wheels")["wheels"] if options.file.exists() else {}
    bootstrap.activate()
    numpy = pins.read(pins.WHEELS)["wheels"]["numpy"]["file"].split("-")[1]
    # A model keeps the Python backend's own numpy unless it asks for another.
    names_numpy = any(re.match(r"(?i)numpy\s*[<>=~!]", text) for text in options.requirement)
    wheels = resolve(options.requirement, [] if names_numpy else [f"numpy=={numpy}"])
    # Keep what the user added by hand, such as `exclude`.
    wheels = {name: earlier.get(name, {}) | pin for name, pin in wheels.items()}
    pins.FORMAT.write(options.file, {"wheels": wheels})
    script.say(f"Pinned {', '.join(wheels)}. Flakes see only tracked files, so git add the pins.")
    print(options.file)
