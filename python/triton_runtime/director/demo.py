"""`director demo`: a file with two instances, and two profiles of the installed models."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.deployment.locations import FILE_NAME
from triton_runtime.host.port_choice import free_port
from triton_runtime.host.ports import Endpoint
from triton_runtime.repository.backends import backend_of
from triton_runtime.repository.needs import Needs
from triton_runtime.repository.reader import Repository
from triton_runtime.settings.serving import DEFAULT_ADDRESS

NAMES = ("left", "right")


def _suited(needs: Mapping[str, Needs], has_gpu: bool) -> list[str]:
    """vLLM takes most of a GPU, so an instance gets at most one such model."""
    able = [name for name in needs if needs[name].least_gpus <= has_gpu]
    large = [name for name in able if needs[name].share]
    return [name for name in able if name not in large[has_gpu:]]


def _usual_or_free_port() -> int:
    usual = int(DEFAULT_ADDRESS.rpartition(":")[2])
    return usual if Endpoint.at("http", "127.0.0.1", usual).is_free() else free_port()


def write(
    directory: Path, port: int | None, installed: Repository, gpus: Sequence[int | str]
) -> Path:
    """`gpus` are those that an installed backend can use."""
    steps = {step for model in installed.models.values() for step in model.step_names}
    sound = (m for m in installed.models.values() if not (m.errors or m.name in steps))
    needs = {model.name: backend_of(model).needs(model) for model in sound}
    instances = {name: list(gpus[place : place + 1]) for place, name in enumerate(NAMES)}
    everything = {name: _suited(needs, bool(own)) for name, own in instances.items()}
    if not (first := everything[NAMES[0]][:1]):
        raise Error(f"{installed.path} has no model that can run here. Install one, or use run.")
    lines = [f'listen = "127.0.0.1:{port or _usual_or_free_port()}"']
    lines += (f"instances.{name}.gpus = {json.dumps(own)}" for name, own in instances.items())
    lines += [f"profiles.one-model.{NAMES[0]} = {json.dumps(first)}"]
    lines += (f"profiles.everything.{name} = {json.dumps(own)}" for name, own in everything.items())
    (directory / "models").mkdir()
    (file := directory / FILE_NAME).write_text("\n".join([*lines, ""]))
    return file
