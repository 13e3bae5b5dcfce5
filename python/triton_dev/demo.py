"""Set everything up, start Triton on free ports, and show MiniLM ranking some sentences."""

import argparse
import shutil
from pathlib import Path

from triton_dev import CHECKOUT, build, environments, launching, pins

MINILM = CHECKOUT / "pkgs/triton-model-minilm"


def _with_pip() -> Path:
    """A venv that holds MiniLM where its Nix package would."""
    prefix = environments.with_project("demo", [])
    from triton_dev import download

    models = prefix / "share/models"
    shutil.copytree(MINILM / "models", models, dirs_exist_ok=True)
    pin = pins.read(MINILM / "pin.json")
    for name, file in pin["files"].items():
        if not pins.matches(models / name, file):
            download.hub_file({**pin, **file}, models / name)
    return prefix


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--once", action="store_true", help="exit after checking the answers")
    parser.add_argument("--without-nix", action="store_true", help="use pip even if Nix is there")
    options = parser.parse_args()
    has_nix = not options.without_nix and launching.can_use_nix()
    prefix = build.kept("triton-env", "demo") if has_nix else _with_pip()
    flags = ["--once"] if options.once else []
    launching.triton_runtime(prefix, "demo", *flags).replace_this_process()
