"""The components in one directory, so that each of its compiled files has an owner."""

import csv
import json
import os
import re
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.parser import BytesHeaderParser
from pathlib import Path

from triton_runtime.base.text import Json
from triton_runtime.shipping.sbom import libraries
from triton_runtime.shipping.sbom.libraries import Project

# Where a package of ours lists what it was made from.
INGREDIENTS = "nix-support/components.json"
UNKNOWN = "NOASSERTION"


@dataclass
class Component:
    name: str
    version: str | None = None
    purl: str | None = None
    license: str | None = None
    project: Project | None = None
    type: str = "library"
    description: str | None = None
    files: list[str] = field(default_factory=list)
    """The compiled ones, by their paths in the directory."""

    def encode(self, home: str) -> Json:
        project = self.project or Project(self.name)
        places = [{"location": os.path.normpath(f"{home}/{file}")} for file in self.files]
        fields = {
            "type": self.type,
            "name": self.name,
            "version": self.version,
            "description": self.description,
            "purl": self.purl,
            "cpe": project.identifier(self.version),
            "licenses": [{"license": {"name": self.license or project.license or UNKNOWN}}],
            "evidence": places and {"occurrences": places},
        }
        return {name: value for name, value in fields.items() if value}


def _purl(kind: str, name: str, version: str | None) -> str:
    quoted = (urllib.parse.quote(word, safe="") for word in (name, version) if word)
    return f"pkg:{kind}/{'@'.join(quoted)}"


def files_in(root: Path) -> list[str]:
    """Without links, whose targets are listed where they are."""
    walked = (f"{top}/{name}" for top, _, names in os.walk(root) for name in names)
    own = [path[len(str(root)) + 1 :] for path in walked if not os.path.islink(path)]  # noqa: PTH114
    return [""] if root.is_file() else sorted(own)


def _is_compiled(root: Path, name: str) -> bool:
    if name.endswith((".py", ".pyc")):
        return False
    with (root / name).open("rb", buffering=0) as opened:
        return opened.read(4) == b"\x7fELF"


def _wheel(root: Path, listing: Path) -> Component:
    """With every file that it installed."""
    metadata = BytesHeaderParser().parsebytes((root / listing).read_bytes())
    name, version = str(metadata["Name"]), str(metadata["Version"])
    classifiers = "\n".join(map(str, metadata.get_all("Classifier", [])))
    classified = re.findall(r"License :: (?:.* :: )?(.+)", classifiers)
    stated = metadata["License-Expression"] or "".join(classified[:1]) or metadata["License"]
    first_line = "".join(str(stated or "").strip().splitlines()[:1]).removeprefix("UNKNOWN")
    record, site = root / listing.with_name("RECORD"), listing.parents[1]
    rows = csv.reader(record.read_text(errors="replace").splitlines()) if record.exists() else ()
    files = [os.path.normpath(f"{site}/{row[0]}") for row in rows if row]
    purl = _purl("pypi", re.sub(r"[-_.]+", "-", name).lower(), version)
    return Component(name, version, purl, first_line, files=files)


def _declared(root: Path, files: list[str]) -> Iterator[Component]:
    for fields in json.loads((root / INGREDIENTS).read_bytes()) if INGREDIENTS in files else ():
        yield Component(**fields, project=libraries.project_packaged_as(fields["name"]))
    for file in files:
        if file.endswith(".dist-info/METADATA"):
            yield _wheel(root, Path(file))


def _owner(file: Path, claimant: Component | None, declared: list[Component]) -> Component | None:
    """None for a copy of another project's library, which is then a component of its own."""
    project = libraries.project_of(file)
    if claimant and not (project or libraries.REPAIRED.search(file.name)):
        return claimant
    packages = [one for one in declared if project and one.project == project]
    by_name = (one for one in packages if file.name.startswith(one.name.replace("xx", "++")))
    return claimant if claimant in packages else next(by_name, next(iter(packages), None))


def components_in(root: Path, files: list[str], version: str | None = None) -> list[Component]:
    """`version` is the directory's own, which Triton's files don't tell."""
    declared = list(_declared(root, files))
    claims = {file: one for one in reversed(declared) for file in one.files}
    for one in declared:
        one.files = []
    copies: dict[tuple[str, Path], Component] = {}
    for name in (name for name in files if _is_compiled(root, name)):
        if (owner := _owner(file := root / name, claims.get(name), declared)) is None:
            project = libraries.project_of(file)
            title = project.name if project else libraries.plain_name(file).partition(".so")[0]
            place = root if title == libraries.TRITON else file.parent
            owner = copies.setdefault((title, place), Component(title, project=project))
        owner.files.append(name)
    for one in copies.values():
        found = one.project.version_in(root / name for name in one.files) if one.project else None
        one.version = version if one.name == libraries.TRITON else found
        one.purl = _purl("generic", one.name, one.version)
    # One that we know by its files, and that has none here, was only a tool of the build.
    return [*(one for one in declared if one.files or not one.project), *copies.values()]
