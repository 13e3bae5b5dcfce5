"""What scripts/demo and scripts/run share: choosing Nix or pip, and starting what was set up."""

import os
import shutil
from pathlib import Path

from triton_dev import script
from triton_dev.nix import Store
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command


def can_use_nix() -> bool:
    """Return whether Nix can build here. If it is installed and cannot, say why."""
    if shutil.which("nix") is None:
        return False
    try:
        Store().require_usable()
    except Error as error:
        script.say(f"Going on without Nix: {error}")
        return False
    return True


def triton_runtime(prefix: Path, *arguments: str) -> Command:
    """Return a command line of the `triton-runtime` in `prefix`."""
    # Inside another Flox environment, it must still use what was just set up.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("FLOX_ENV")}
    return Command([prefix / "bin/triton-runtime", *arguments], environment)
