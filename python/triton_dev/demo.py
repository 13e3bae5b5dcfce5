"""Set everything up, start Triton on free ports, and show MiniLM ranking some sentences."""

import argparse
import os
import shutil
from pathlib import Path

from triton_dev import CHECKOUT, build, environments, pins, script
from triton_dev.nix import Store
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command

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


def _can_use_nix() -> bool:
    if shutil.which("nix") is None:
        return False
    try:
        Store().require_usable()
    except Error as error:
        script.say(f"Going on without Nix: {error}")
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--once", action="store_true", help="exit after checking the answers")
    parser.add_argument("--without-nix", action="store_true", help="use pip even if Nix is there")
    options = parser.parse_args()
    has_nix = not options.without_nix and _can_use_nix()
    prefix = build.kept("triton-env", "demo") if has_nix else _with_pip()
    # Inside another Flox environment, still show what was just built.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("FLOX_ENV")}
    flags = ["--once"] if options.once else []
    Command([prefix / "bin/triton-runtime", "demo", *flags], environment).replace_this_process()
