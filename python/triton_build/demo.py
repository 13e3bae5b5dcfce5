"""Serve the packaged models in the sandbox, and keep what the demo says of their answers."""

import os
import subprocess
from pathlib import Path

from triton_build import BuildError


def build(out: Path, packages: str) -> None:
    command = [f"{packages}/bin/triton-runtime", "demo", "--once"]
    with out.open("wb") as said:
        if subprocess.run(command, env={"HOME": os.environ["TMPDIR"]}, stdout=said).returncode:
            raise BuildError(f"the demo failed.\n{out.read_text()}")
