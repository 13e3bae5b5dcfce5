"""What every script does with messages and failures."""

import importlib
import sys

from triton_runtime.base.errors import Error, describe


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(module: str) -> None:
    try:
        importlib.import_module(module).main()
    except (Error, OSError) as error:
        sys.exit("\n".join(f"error: {line}" for line in describe(error)))
    except KeyboardInterrupt:
        sys.exit(130)
