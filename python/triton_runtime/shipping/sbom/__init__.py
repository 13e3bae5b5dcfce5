"""What a closure holds, in CycloneDX 1.6."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_runtime import __version__
from triton_runtime.base.files import directories_in
from triton_runtime.base.text import Json
from triton_runtime.host.installation import OUR_CODE
from triton_runtime.models.store.manifest import Manifest
from triton_runtime.models.store.provenance import Provenance
from triton_runtime.shipping.nix.paths import PathInfo, name_part
from triton_runtime.shipping.sbom.components import UNKNOWN, Component, components_in, files_in

MODEL, OUR_LICENSE = "machine-learning-model", "Apache-2.0"


@dataclass(frozen=True)
class ListedModel:
    directory: Path
    home: str | None
    """Its own store path. None if a package holds it."""
    manifest: Manifest
    provenance: Provenance


def _name_and_version(path: str) -> tuple[str, str | None]:
    name, *version = re.split(r"-(?=\d)", name_part(path), maxsplit=1)
    return name, next(iter(version), None)


def _inside(path: Path) -> Iterator[Component]:
    yield from components_in(path, files_in(path), _name_and_version(str(path))[1])
    if (code := path / OUR_CODE).is_dir() and code.resolve() == code:
        yield Component("triton-runtime", license=OUR_LICENSE, type="application")
    for model in directories_in(path / "share/models").values():
        if model.resolve().is_relative_to(path):
            yield Component(model.name, type=MODEL)


def _store_path(info: PathInfo, inside: Sequence[Json]) -> Json:
    """It has the licences of what it holds."""
    name, version = _name_and_version(info.path)
    names = sorted({one["licenses"][0]["license"]["name"] for one in inside}) or [UNKNOWN]
    return {
        "type": "library" if Path(info.path).is_dir() else "file",
        "bom-ref": info.path,
        "name": name,
        **({"version": version} if version else {}),
        "licenses": [{"license": {"name": name}} for name in names],
        "properties": [{"name": "nix:narHash", "value": f"sha256:{info.sha256}"}],
    }


def _model(model: ListedModel) -> Json:
    names = ("source", "source_identity", "resolved_revision")
    facts = {name: getattr(model.provenance, name) for name in names}
    return Component(model.directory.name, type=MODEL).encode("") | {
        "bom-ref": f"model:{model.directory.name}",
        "hashes": [{"alg": "SHA-256", "content": model.manifest.sha256}],
        "properties": [
            {"name": f"triton-runtime:{name}", "value": value}
            for name, value in facts.items()
            if value
        ],
    }


def _encoded(components: Sequence[Component], home: str) -> list[Json]:
    """A name that comes again gets a number."""
    found: dict[str, Json] = {}
    for number, one in enumerate(components):
        reference = f"{home}#{one.name}"
        reference += f"#{number}" * (reference in found)
        found[reference] = one.encode(home) | {"bom-ref": reference}
    return list(found.values())


def describe(
    name: str, roots: Sequence[Path], closure: Mapping[str, PathInfo], models: Sequence[ListedModel]
) -> bytes:
    # Side by side with what holds them, because many scanners skip nested components.
    inside = {path: _encoded(list(_inside(Path(path))), path) for path in closure}
    holders = [_store_path(info, inside[path]) for path, info in closure.items()]
    edges = {path: sorted(set(info.references) - {path}) for path, info in closure.items()}
    edges[name] = list(map(str, roots))
    for model in models:
        holders.append(listed := _model(model))
        edges[name].append(reference := listed["bom-ref"])
        own = components_in(model.directory, sorted(model.manifest.files)) if model.home else []
        inside[reference] = _encoded(own, model.home or "")
    for holder, found in inside.items():
        edges.setdefault(holder, []).extend(one["bom-ref"] for one in found)
    tool = {"type": "application", "name": "triton-runtime", "version": __version__}
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {"components": [tool]},
            "component": {"type": "application", "bom-ref": name, "name": name},
        },
        "components": [*holders, *(one for found in inside.values() for one in found)],
        "dependencies": [{"ref": holder, "dependsOn": needs} for holder, needs in edges.items()],
    }
    return (json.dumps(document, indent=1) + "\n").encode()
