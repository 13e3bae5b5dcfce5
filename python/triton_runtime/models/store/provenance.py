"""The record of where a resolved model came from."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from triton_runtime.base.formats import Format
from triton_runtime.models.store.records import now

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

    def encode(self) -> bytes:
        return FORMAT.encode(asdict(self) | {"recorded_at": now()})

    def continuing(self, earlier: Path) -> "Provenance":
        """With the origin that another host recorded, if that was of the same content."""
        fields = FORMAT.read(earlier) if earlier.is_file() else None
        if fields is None or fields["local_manifest_sha"] != self.local_manifest_sha:
            return self
        return replace(self, **{name: fields[name] for name in ORIGIN})
