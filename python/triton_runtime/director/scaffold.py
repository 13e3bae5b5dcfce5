"""`director init`: a file and a layout for this host's GPUs."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.files import write_atomically
from triton_runtime.deployment.locations import DEFAULTS_FILE, FILE_NAME
from triton_runtime.deployment.schema import FORMAT
from triton_runtime.host.gpus import Gpu, devices_of
from triton_runtime.settings.serving import DEFAULT_ADDRESS

HEAD = f"""\
# Paths are relative to this file.
format = {FORMAT}
repository = "models"
listen = "{DEFAULT_ADDRESS}"

# More models, named as for triton-runtime run. Those that are installed need no naming.
# sources = ["hf://sentence-transformers/all-MiniLM-L6-v2"]

# Load a model when a request names it, and unload it after idle_seconds with none.
load_on_demand = false
idle_seconds = 600

# Each instance is a Triton, which only this user can reach.
"""
PROFILES = """
# A profile is a set of models that load and unload together.
# [profiles.example]
# {instance} = ["first_model", "second_model"]
"""
DEFAULTS = """\
# Variables for the router and every instance, as NAME=value lines.
# TRITON_LOG_VERBOSE=1
# TRITON_BACKEND_CONFIG=python:shm-default-byte-size=4194304
"""


def _instances(gpus: Sequence[Gpu]) -> Iterator[tuple[str, list[int | str], str]]:
    for gpu in gpus:
        for number, device in enumerate(devices_of(gpu)):
            name = f"gpu{gpu.index}" + f"-{number}" * bool(gpu.slices)
            yield name, [device], " ".join((gpu.name or "a GPU").split())
    for one, other in zip(gpus[::2], gpus[1::2], strict=False):
        if one.name == other.name and not (one.slices or other.slices):
            yield (
                f"wide-{one.index}{other.index}",
                [one.index, other.index],
                "for tensor parallelism",
            )
    if not gpus:
        yield "cpu", [], "no GPU was found"


def initialize(directory: Path, gpus: Sequence[Gpu]) -> Path:
    """Returns the file. Nothing that exists is changed."""
    file, defaults = directory / FILE_NAME, directory / DEFAULTS_FILE
    if file.exists():
        raise Error(f"{file} exists. Edit it, or move it away first.")
    for name in ("models", "systemd", "config", "logs"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    instances = list(_instances([gpu for gpu in gpus if not gpu.fault]))
    tables = (
        f"[instances.{name}]\ngpus = {json.dumps(own)}  # {note}\n" for name, own, note in instances
    )
    if not defaults.exists():
        write_atomically(defaults, DEFAULTS.encode(), 0o644)
    text = HEAD + "\n".join(tables) + PROFILES.format(instance=instances[0][0])
    write_atomically(file, text.encode(), 0o644)
    return file
