"""Taking up what the resolver found, from its env file."""

import json
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command, find_shell
from triton_runtime.base.text import encode_text, read_small, read_text
from triton_runtime.models.store import envfile
from triton_runtime.models.store.selection import Selection

RESOLVED = "_TRITON_RESOLVED_PATH"

# What the file prints goes to stderr, and then a Python reports the environment that it left.
SOURCE = '__python=$2 __code=$3; set -a; . "$1" >&2 || exit; exec "$__python" -ISc "$__code"'
REPORT = "import json; print(json.dumps(open('/proc/self/environ', 'rb').read().decode('latin-1')))"


def _sourced(file: Path, environment: Mapping[str, str]) -> dict[str, str]:
    shell = find_shell(environment)
    with tempfile.NamedTemporaryFile(prefix=f"{file.name}.") as clean:
        clean.write(text := encode_text(read_text(file)))
        clean.flush()
        # A shell would take a BOM or a carriage return for part of a word.
        script = file if text == read_small(file) else Path(clean.name)
        command = Command([shell, "-c", SOURCE, shell, script, sys.executable, REPORT], environment)
        try:
            report = os.fsdecode(json.loads(command.output()).encode("latin-1"))
        except (Error, ValueError):
            raise Error(f"{file} failed or exited when run as a script. Correct it.") from None
    return dict(entry.split("=", 1) for entry in report.split("\0") if "=" in entry)


def read_resolution(
    selection: Selection, environment: Mapping[str, str], is_trusted: bool
) -> dict[str, str]:
    """`environment` with the env file's variables on top."""
    file = selection.existing_env_file()
    if file is None:
        raise Error(
            f"{selection.env_file} does not exist. Run triton-resolve-model first, with the same "
            "TRITON_MODEL and TRITON_MODEL_REPOSITORY."
        )
    inherited = {name: value for name, value in environment.items() if name != RESOLVED}
    variables = _sourced(file, inherited) if is_trusted else inherited | envfile.read(file)
    if not variables.get(RESOLVED):
        raise Error(f"{file} sets no {RESOLVED}. Run triton-resolve-model again.")
    if not Path(resolved := variables[RESOLVED]).is_dir():
        raise Error(f"{resolved}, named in {file}, is gone. Run triton-resolve-model again.")
    return variables
