"""Export a packaged transformers model to ONNX or lower its precision, as `models add` would."""

import subprocess
from pathlib import Path

from triton_build import BuildError
from triton_build.tree import copy


def build(
    out: Path, python: str, package: str, backend: str, task: str, engine: str, precision: str
) -> None:
    """The weights are links to their own store paths, so dropping one drops it from the closure."""
    copy(Path(package), out)
    (home,) = Path(backend).glob("backends/*")
    search = ":".join((home / "python-path.txt").read_text().splitlines())
    variables = {"PYTHONPATH": search, "HOME": str(Path.cwd()), "USER": "builder"}
    for version in sorted(out.glob("share/models/*/[0-9]*/")):
        program = [python, "-B", str(home / "hub_export.py"), str(version)]
        if subprocess.run([*program, task, engine, precision], env=variables).returncode:
            raise BuildError(f"{version.parent.name} could not be prepared. The reason is above.")
