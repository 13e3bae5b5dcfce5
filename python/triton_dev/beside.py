"""Run the GPU checks beside a Python that has sentence-transformers, with no network or Nix."""

import argparse
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from triton_dev import CHECKOUT
from triton_dev.gpu_kit import KIT, PYTHON
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command
from triton_wheel import WITHOUT_SERVER

CHECKS = CHECKOUT / "tests/gpu/beside"
SURVEY = """
import importlib.util, json, site, sys
needed = ("numpy", "torch", "transformers", "sentence_transformers")
lacking = [one for one in needed if not importlib.util.find_spec(one)]
directories = [d for d in sys.path if d in (*site.getsitepackages(), site.getusersitepackages())]
print(json.dumps(["%d.%d" % sys.version_info[:2], lacking, directories]))
"""


def _packages_of(python: str) -> list[str]:
    if not shutil.which(python):
        raise Error(f"{python} is no program. Give the Python that has PyTorch.")
    version, lacking, directories = json.loads(Command([python, "-c", SURVEY]).output())
    if version != PYTHON:
        raise Error(f"{python} is Python {version}, and the kit is for {PYTHON}. Give another.")
    if lacking:
        raise Error(f"{python} has no {' or '.join(lacking)}. Give the Python that has.")
    return list(directories)


def install(python: str, scratch: Path) -> Path:
    """A venv with the project and the server, then that Python's packages, then the kit's."""
    if not KIT.exists():
        raise Error(f"{KIT} is missing. Run scripts/gpu-kit on a host that has a network.")
    theirs, venv, kit = _packages_of(python), scratch / "venv", scratch / "kit"
    with tarfile.open(KIT) as archive:
        archive.extractall(kit)
    Command([python, "-m", "venv", "--without-pip", venv]).output()
    packages = venv / f"lib/python{PYTHON}/site-packages"
    for name in ("pytriton", "nvidia_pytriton.libs"):
        (kit / name).rename(packages / name)
    lines = (f"import site; site.addsitedir({one!r})\n" for one in (*theirs, str(kit)))
    (packages / "beside.pth").write_text("".join(lines))
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    pip = [f"{venv}/bin/python", "-m", "pip", "--disable-pip-version-check", "install", *options]
    Command([*pip, str(CHECKOUT)], {**os.environ, WITHOUT_SERVER: "1"}).output()
    return venv


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/test --gpu --beside", description=__doc__)
    parser.add_argument("python", metavar="PYTHON")
    parser.add_argument("--on-cpu", action="store_true", help="try the checks themselves")
    parser.add_argument("--only", choices=("checks", "speed"), help="leave out the other part")
    options, for_pytest = parser.parse_known_args()
    variables = dict(os.environ, PYTHONPATH=str(CHECKOUT / "python"), PYTHONUNBUFFERED="1")
    variables |= {"CUDA_VISIBLE_DEVICES": ""} if options.on_cpu else {}
    # tests/conftest.py needs packages that are not here.
    checks = ["--noconftest", "-v", "-pno:cacheprovider", *map(str, sorted(CHECKS.glob("*.py")))]
    parts = {
        "checks": ["pytest", *checks, *for_pytest],
        "speed": ["triton_dev.bench.gpu_texts"],
    }
    with tempfile.TemporaryDirectory(prefix="triton-gpu-") as scratch:
        python = install(options.python, Path(scratch)) / "bin/python"
        statuses = []
        for part in [options.only] if options.only else parts:
            with Command([python, "-m", *parts[part]], variables).running(sys.stdout.buffer) as run:
                statuses.append(run.wait())
    sys.exit(any(statuses))
