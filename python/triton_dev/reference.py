"""Write the pages of reference that come from the code."""

import argparse
from pathlib import Path

from triton_dev import CHECKOUT, environments
from triton_dev.nix import Store
from triton_runtime import settings
from triton_runtime.base.process import Command

OPTIONS_PAGE = "import <us/nix/nixos/reference.nix> (import <nixpkgs/lib>)"
INTRODUCTION = """\
# Settings

<!-- Written by scripts/reference from python/triton_runtime/settings/. -->

Settings are environment variables. An empty one counts as unset, and words may be in any case.
A command reports all of its bad settings together, and warns of a `TRITON_*` name that is close to
one of these.
"""


def settings_page() -> str:
    lines = [INTRODUCTION]
    for group in settings.GROUPS:
        lines += [f"## {group.__doc__}\n", "| Variable | Default | Values | Meaning |"]
        lines.append("|---|---|---|---|")
        for found in settings.declarations(group).values():
            default = f"`{found.default}`" if found.default else ""
            cells = (f"`{found.variable}`", default, found.kind.allowed, f"{found.help}.")
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/reference", description=__doc__)
    parser.add_argument("--nixpkgs", type=Path, metavar="DIR", help="the NixOS options too")
    nixpkgs = parser.parse_args().nixpkgs
    (CHECKOUT / "docs/settings.md").write_text(settings_page())
    python = environments.with_project("test", environments.TEST_GROUPS) / "bin/python"
    source = {"PYTHONPATH": str(CHECKOUT / "python")}
    Command([python, "-m", "triton_dev.commands_page"], source).output()
    if nixpkgs:
        page = ["-I", f"us={CHECKOUT}", "-I", f"nixpkgs={nixpkgs}", "--expr", OPTIONS_PAGE]
        text = Store().command("nix", "eval", "--impure", "--raw", *page).output()
        (CHECKOUT / "docs/nixos-options.md").write_text(f"{text}\n")
