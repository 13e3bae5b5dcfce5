"""A package that only gives names to what others hold."""

from pathlib import Path

from triton_build.tree import link


def build(out: Path, links: dict[str, str]) -> None:
    for name, target in links.items():
        link(out / name, target)
