"""Telling a compiled file's project and version from its name and content."""

import mmap
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import tomllib

REPAIRED = re.compile(r"-[0-9a-f]{8}(?=[.-])")
TRITON = "triton-inference-server"


def _image_tag(version: str) -> str:
    """There has been one each month since 2.51, which is 24.10. That of 25.07 was 2.59.1."""
    if not (found := re.fullmatch(r"2\.(\d+)\.(\d+)", version)):
        return version
    minor, patch = map(int, found.groups())
    year, month = divmod(24 * 12 + 9 + minor - 51 + ((minor, patch) > (59, 0)), 12)
    return f"{year}.{month + 1:02}"


@dataclass(frozen=True)
class Project:
    name: str
    files: str = ""
    cpe: str | None = None
    license: str | None = None
    version: str | None = None
    conda: Sequence[str] = ()

    def version_in(self, files: Iterable[Path]) -> str | None:
        for file in files if self.version else ():
            if named := re.search(self.version or "", plain_name(file)):
                return named[1]
            with file.open("rb") as raw, mmap.mmap(raw.fileno(), 0, prot=mmap.PROT_READ) as content:
                if found := re.search((self.version or "").encode(), content):
                    return found[1].decode()
        return None

    def identifier(self, version: str | None) -> str | None:
        """None without a version, as a scanner would report every fault that it ever had."""
        if not (self.cpe and version):
            return None
        if self.name == TRITON:
            version = _image_tag(version)
        escaped = re.sub(r"[^\w.-]", r"\\\g<0>", version)
        return f"cpe:2.3:a:{self.cpe}:{escaped}:*:*:*:*:*:*:*"


@cache
def projects() -> dict[str, Project]:
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    return {name: Project(name, **fields) for name, fields in listed.items()}


def plain_name(file: Path) -> str:
    return REPAIRED.sub("", file.name)


def project_of(file: Path) -> Project | None:
    if file.parent.name == "lib-dynload":
        return projects()["python"]
    return next((one for one in projects().values() if re.match(one.files, plain_name(file))), None)


def project_packaged_as(name: str) -> Project | None:
    return next((one for one in projects().values() if name in (one.name, *one.conda)), None)
