"""What a closure holds, in CycloneDX 1.6. It has no date, so that bundles repeat."""

import json
import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from email.parser import BytesHeaderParser
from pathlib import Path

from triton_runtime import __version__
from triton_runtime.base.files import directories_in
from triton_runtime.base.text import Json
from triton_runtime.shipping.bundle.nar import PathInfo
from triton_runtime.shipping.bundle.release import NAME, BundledModel

# Where a package of ours lists what it was made from.
INGREDIENTS = "nix-support/components.json"


def _wheels(path: Path) -> Iterator[Json]:
    for file in sorted(path.glob("*.dist-info/METADATA")):
        metadata = BytesHeaderParser().parsebytes(file.read_bytes())
        name, version = str(metadata["Name"]), str(metadata["Version"])
        project = re.sub(r"[-_.]+", "-", name).lower()
        purl = f"pkg:pypi/{project}@{urllib.parse.quote(version)}"
        wheel: Json = {"type": "library", "name": name, "version": version, "purl": purl}
        classified = re.findall(r"License :: (?:.* :: )?(.+)", str(metadata.as_bytes(), "latin-1"))
        stated = metadata["License-Expression"] or "".join(classified[:1]) or metadata["License"]
        if lines := str(stated or "").strip().splitlines():
            wheel["licenses"] = [{"license": {"name": lines[0]}}]
        yield wheel


def _inside(path: Path) -> Iterator[Json]:
    yield from _wheels(path)
    if (path / INGREDIENTS).is_file():
        yield from json.loads((path / INGREDIENTS).read_bytes())
    for model in directories_in(path / "share/models").values():
        if model.resolve().is_relative_to(path):
            yield {"type": "machine-learning-model", "name": model.name}


def _store_path(info: PathInfo) -> Json:
    name, *version = re.split(r"-(?=\d)", Path(info.path).name[33:], maxsplit=1)
    return {
        "type": "library" if Path(info.path).is_dir() else "file",
        "bom-ref": info.path,
        "name": name,
        **({"version": version[0]} if version else {}),
        "properties": [{"name": "nix:narHash", "value": f"sha256:{info.sha256}"}],
    }


def _model(model: BundledModel) -> Json:
    names = ("source", "source_identity", "resolved_revision")
    facts = {name: getattr(model.provenance, name) for name in names}
    return {
        "type": "machine-learning-model",
        "bom-ref": f"model:{model.name}",
        "name": model.name,
        "hashes": [{"alg": "SHA-256", "content": model.manifest.sha256}],
        "properties": [
            {"name": f"triton-runtime:{name}", "value": value}
            for name, value in facts.items()
            if value
        ],
    }


def describe(
    roots: Sequence[Path], closure: Mapping[str, PathInfo], models: Sequence[BundledModel]
) -> bytes:
    # Side by side with their store paths, because many scanners skip nested components.
    inside = {
        path: [found | {"bom-ref": f"{path}#{found['name']}"} for found in _inside(Path(path))]
        for path in closure
    }
    added = list(map(_model, models))
    edges = {NAME: [*map(str, roots), *(model["bom-ref"] for model in added)]} | {
        path: [
            *(other for other in sorted(info.references) if other != path),
            *(found["bom-ref"] for found in inside[path]),
        ]
        for path, info in closure.items()
    }
    tool = {"type": "application", "name": "triton-runtime", "version": __version__}
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {"components": [tool]},
            "component": {"type": "application", "bom-ref": NAME, "name": NAME},
        },
        "components": [
            *map(_store_path, closure.values()),
            *(found for components in inside.values() for found in components),
            *added,
        ],
        "dependencies": [{"ref": name, "dependsOn": needs} for name, needs in edges.items()],
    }
    return (json.dumps(document, indent=1) + "\n").encode()
