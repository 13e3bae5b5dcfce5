"""Call the job's `build(out, **arguments)` with the derivation's output path and arguments."""

import importlib
import json
import os
import sys
from pathlib import Path

from triton_build import BuildError

job = importlib.import_module(f"triton_build.{sys.argv[1]}")
arguments = json.loads(Path(os.environ["argumentsPath"]).read_bytes())  # noqa: SIM112
try:
    job.build(Path(os.environ["out"]), **arguments)  # noqa: SIM112
except BuildError as error:
    sys.exit(f"error: {error}")
