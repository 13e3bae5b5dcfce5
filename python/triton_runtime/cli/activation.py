"""`triton-setup-backends` and `triton-setup-models`, which run at every activation."""

import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path

from triton_runtime import settings
from triton_runtime.cli.edge import find_installation, load, log, running, warn_of_misspellings


def backends() -> Path:
    """Assemble the backend directory and print its path."""
    from triton_runtime.models.assemble.backends import assemble_backends

    installation = find_installation()
    directory = assemble_backends(installation)
    if not any(directory.iterdir()):
        installation.server()  # A missing server is the likelier cause, and says what to do.
        log.warning("no backends are installed in %s.", installation.packages)
    return directory


def models() -> Path:
    """Assemble the model repository and print its path."""
    from triton_runtime.models.assemble.models import assemble_models

    chosen = load(settings.ModelChoice).model
    return assemble_models(find_installation(), load(settings.Engine), chosen)


def _run(assemble: Callable[[], Path]) -> None:
    if sys.argv[1:]:
        from triton_runtime.cli.context import setup_command

        setup_command(assemble)()  # It has the help, and says that it takes nothing else.
    # Looking for garbage, now and at the exit, would free nothing and take a tenth of the run.
    gc.disable()
    gc.freeze()
    with running():
        warn_of_misspellings(os.environ)
        sys.stdout.buffer.write(os.fsencode(assemble()) + b"\n")


def setup_backends() -> None:
    _run(backends)


def setup_models() -> None:
    _run(models)
