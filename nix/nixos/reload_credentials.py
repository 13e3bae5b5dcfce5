"""Gets the unit's credentials to ExecReload, from which systemd hides them.

With only a directory, it copies them there, as ExecStartPost can. With a command too, it runs that
command on the copies. Each credential has the name of the variable that holds its path.
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

# A client has no use for the private key of TLS.
VARIABLES = ("TRITON_OPENAI_API_KEY_FILE", "TRITON_ADMIN_KEY_FILE", "TRITON_TLS_CERT_FILE")


def copy_to(directory: Path) -> None:
    """Copy the credentials that a client needs, for the service's user alone."""
    os.umask(0o077)
    for name in VARIABLES:
        if (source := Path(os.environ["CREDENTIALS_DIRECTORY"], name)).exists():
            (directory / name).write_bytes(source.read_bytes())


def run_with(directory: Path, command: Sequence[str]) -> NoReturn:
    """Become the command, with the variables pointing at the copies."""
    copies = {name: str(directory / name) for name in VARIABLES if (directory / name).exists()}
    os.execve(command[0], list(command), {**os.environ, **copies})


if __name__ == "__main__":
    if sys.argv[2:]:
        run_with(Path(sys.argv[1]), sys.argv[2:])
    else:
        copy_to(Path(sys.argv[1]))
