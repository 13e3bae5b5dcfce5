"""The record of where a resolved model came from."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from triton_runtime.base.formats import Format
from triton_runtime.host.installation import PROVENANCE
from triton_runtime.models.store.origin import HUB_SOURCES
from triton_runtime.models.store.records import Generation, now
from triton_runtime.repository.backends import label
from triton_runtime.repository.model import Model

ORIGIN = ("source_identity", "requested_revision", "resolved_revision", "remote_manifest_sha")
FORMAT = Format(1)


@dataclass(frozen=True, kw_only=True)
class Provenance:
    source: str
    source_identity: str
    requested_revision: str | None = None
    resolved_revision: str | None = None
    remote_manifest_sha: str | None = None
    local_manifest_sha: str | None
    resolved_repository: str
    resolved_path: str
    backends_detected: list[str]
    versions: list[int]

    @classmethod
    def of(
        cls,
        source: str,
        path: Path,
        generation: Generation | None,
        sha256: str | None,
        models: Sequence[Model],
    ) -> "Provenance":
        return cls(
            source=source,
            source_identity=generation.origin.identity if generation else str(path),
            requested_revision=generation.origin.revision if generation else None,
            resolved_revision=generation.origin.commit if generation else None,
            remote_manifest_sha=generation.listing_sha256 if generation else None,
            local_manifest_sha=sha256,
            resolved_repository=str(path.parent),
            resolved_path=str(path),
            backends_detected=sorted({label(model) for model in models}),
            versions=sorted({version for model in models for version in model.versions}),
        )

    def encode(self, at: str | None = None) -> bytes:
        return FORMAT.encode(asdict(self) | {"recorded_at": at or now()})

    def continuing(self, earlier: Path) -> "Provenance":
        """With the origin that another host recorded, if that was of the same content."""
        fields = FORMAT.read(earlier) if earlier.is_file() else None
        if fields is None or fields["local_manifest_sha"] != self.local_manifest_sha:
            return self
        return replace(self, **{name: fields[name] for name in ORIGIN})


def bundled_hub_names(packages: Path) -> dict[str, str]:
    """The name that each model from the Hub has in a release, by its id."""
    records = {file.stem: FORMAT.read(file) for file in (packages / PROVENANCE).glob("*.json")}
    return {one["source_identity"]: n for n, one in records.items() if one["source"] in HUB_SOURCES}
