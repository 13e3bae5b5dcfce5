"""Writing hash pins for Nix."""

from pathlib import Path

from triton_runtime.base.files import write_atomically

FLOX_ENTRY = '{{ pkgs }}: (import ../.. {{ inherit pkgs; }})."{package}"\n'


def flox_entry(checkout: Path, package: str) -> Path:
    return checkout / f".flox/pkgs/{package}.nix"


def add_flox_entry(checkout: Path, package: str) -> list[Path]:
    """So that Flox can build the package. Returns the file, unless Flox has no directory here."""
    if not (entry := flox_entry(checkout, package)).parent.is_dir():
        return []
    if not entry.exists():
        write_atomically(entry, FLOX_ENTRY.format(package=package).encode(), 0o644)
    return [entry]
