"""Where this install has the manual, for messages to point to."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# Nix and pip put it in the package. In a checkout, the package is in python/.
ROOT = shipped if (shipped := _PACKAGE / "bundled/manual").is_dir() else _PACKAGE.parents[1]


def page(name: str) -> Path:
    return ROOT.resolve() / "docs" / f"{name}.md"
