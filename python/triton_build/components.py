"""What a package was made from, for the SBOM of a bundle."""

import json
from pathlib import Path

from triton_build.tree import write


def record(out: Path, components: list[dict[str, str]]) -> None:
    """Each has fields of a CycloneDX component, with at least its `name`."""
    listed = [{"type": "library", **component} for component in components]
    write(out / "nix-support/components.json", [json.dumps(listed, indent=1)])
