"""What Flox's hook costs when nothing has changed."""

import os
import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from triton_dev import CHECKOUT
from triton_dev.bench.measure import Result
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command

ROUNDS = 21
COMMANDS = ("triton-setup-backends", "triton-setup-models")


def _environment(prefix: Path, root: Path, count: int) -> dict[str, str]:
    """With packaged models, each behind a link as Flox merges them. They cost the most."""
    (models := root / "env/share/models").mkdir(parents=True)
    (root / "env/backends").symlink_to(prefix / "backends")
    for name in (f"model{number}" for number in range(count)):
        (models / name).symlink_to(shutil.copytree(CHECKOUT / "models/onnx_identity", root / name))
    places = {"FLOX_ENV": f"{root}/env", "FLOX_ENV_CACHE": f"{root}/cache"}
    environment = {"PATH": os.defpath, "TRITON_VERBOSITY": "0", **places}
    _, assembled = (Command([prefix / "bin" / name], environment).output() for name in COMMANDS)
    if len(list(Path(assembled).iterdir())) != count:
        raise Error(f"{assembled} does not have {count} models.")
    return environment


def _seconds(command: Command) -> float:
    """Started in the cheapest way, since a cost that both sides share would flatter the ratio."""
    start = time.perf_counter()
    command.output()
    return time.perf_counter() - start


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    few, many = (_environment(prefix, scratch / str(count), count) for count in (100, 1000))
    python = (prefix / "bin" / COMMANDS[0]).read_text().split()[0].removeprefix("#!")
    for name in COMMANDS:
        commands = [Command([python, "-c", "pass"], few)]
        commands += [Command([prefix / "bin" / name], environment) for environment in (few, many)]
        rounds = [[_seconds(command) for command in commands] for _ in range(ROUNDS)]
        milliseconds = statistics.median(1000 * r[1] for r in rounds)
        yield Result.of(f"{name}: milliseconds with 100 models", None, [milliseconds])
        yield Result.of(f"{name}: that / python -c pass", 8, [r[1] / r[0] for r in rounds])
        yield Result.of(f"{name}: 1,000 models / 100", 10, [r[2] / r[1] for r in rounds])
