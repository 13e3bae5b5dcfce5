"""Set up the packages that some models need, and then become `triton-runtime run`."""

import hashlib
import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_dev import CACHE, CHECKOUT, build, environments, launching, script
from triton_dev.nix import Store

WITHOUT_NIX = "--without-nix"
HELP = f"""\
scripts/run sets up the packages that the named models need, and then starts the command below with
the same arguments. It uses Nix if that works here, and otherwise pip. {WITHOUT_NIX} chooses pip.
"""
# They are small, and planning needs to find their backends.
BASE_PACKAGES = (
    "triton-server",
    "triton-python-backend",
    "triton-onnxruntime-backend",
    "triton-transformers-backend",
)


@dataclass(frozen=True)
class Requirements:
    """What `triton-runtime packages-for-run` prints. The default is the smallest install."""

    packages: Sequence[str] = ()
    extras: Sequence[str] = ()
    has_own_vllm: bool = False


def _with_nix(required: Requirements) -> Path:
    """Build the base packages and the required ones, and return their merge."""
    added = sorted(set(required.packages).difference(BASE_PACKAGES))
    arguments = {
        "packages": json.dumps([*BASE_PACKAGES, *added]),
        "hasOwnVllm": json.dumps(required.has_own_vllm),
    }
    store = Store()
    derivation = store.instantiate("environment", CHECKOUT / "nix/run-env.nix", **arguments)
    # Each choice has a root of its own, so that collecting garbage costs none a new download.
    key = hashlib.sha256(repr(arguments).encode()).hexdigest()[:12]
    root = CACHE / "roots" / f"run-{key}"
    if not root.exists():
        script.say(f"Setting up {', '.join(added) or 'the server'} with Nix, once")
    return Path(build.build(store, derivation, root))


def _with_pip(required: Requirements) -> Path:
    """Set up the smallest pinned environment that has these extras, and return it."""
    added = set(required.extras) - {"server"}
    if not added:
        return environments.with_project("run", [])
    if added == {"forest"}:
        return environments.with_forests()
    return environments.with_frameworks()


def _ask_requirements(prefix: Path, arguments: Sequence[str]) -> Requirements:
    """Ask the install in `prefix` what these arguments need. If it refuses them, exit as it did."""
    command = launching.triton_runtime(prefix, "packages-for-run", "--", *arguments)
    result = subprocess.run(command.arguments, env=command.environment, stdout=subprocess.PIPE)
    if result.returncode > 0:
        sys.exit(result.returncode)
    if result.returncode < 0:
        sys.exit(f"error: signal {-result.returncode} ended the search for what the models need.")
    return Requirements(**json.loads(result.stdout))


def main() -> None:
    given = sys.argv[1:]
    end = given.index("--") if "--" in given else len(given)
    options, sources = given[:end], given[end:]
    arguments = [*(word for word in options if word != WITHOUT_NIX), *sources]
    if "--help" in options or "-h" in options:
        print(HELP, flush=True)

    has_nix = WITHOUT_NIX not in options and launching.can_use_nix()
    set_up = _with_nix if has_nix else _with_pip
    smallest = set_up(Requirements())
    required = _ask_requirements(smallest, arguments)
    prefix = smallest if required == Requirements() else set_up(required)
    launching.triton_runtime(prefix, "run", *arguments).replace_this_process()
