"""The demo: a private Triton, which shares nothing with one that may already be running."""

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from triton_runtime.base.errors import Error
from triton_runtime.base.waiting import wait_until
from triton_runtime.client.http import Client
from triton_runtime.host.installation import Installation
from triton_runtime.host.invocation import Invocation
from triton_runtime.models.assemble.models import assemble_models
from triton_runtime.repository.model import Model
from triton_runtime.serving.start.view import repository_to_serve
from triton_runtime.tryout.examples import curl_line, try_model
from triton_runtime.tryout.private import workshop

START_SECONDS = 300
LOG_LINES = 8


def _repository(installation: Installation) -> tuple[Path, list[Model]]:
    """With the models to try: those that are no ensemble's step, or that bring an example."""
    found = repository_to_serve(assemble_models(installation), installation, Invocation([]))
    if not (models := [model for model in found.models.values() if not model.is_clutter]):
        raise Error("no models are installed. Run scripts/demo, or install a model package.")
    steps = {step for model in models for step in model.step_names}
    shown = (m for m in models if m.name not in steps or (m.path / "example.json").exists())
    return found.path, list(shown)


def _failure(summary: str, log: Path) -> Error:
    """An error that quotes the log, which goes when the demo ends."""
    lines = log.read_text(errors="replace").splitlines()
    telling = [line for line in lines if re.search(r"failed to (load|start)", line)]
    return Error("\n".join([summary, *(telling or lines)[-LOG_LINES:]]))


def _try_each(client: Client, models: list[Model], say: Callable[[str], None]) -> list[str]:
    """Returns a command line for each."""
    say(f"Triton {client.version()} is serving at {client.url()}\n")
    curl_lines = []
    for model in models:
        trial = try_model(client, model)
        say(f"{model.name}: " + "\n  ".join(trial.lines))
        curl_lines.append(curl_line(client, model, trial))
    return curl_lines


def run(
    installed: Installation, environment: Mapping[str, str], once: bool, say: Callable[[str], None]
) -> None:
    general = replace(installed.settings, backend_directory=None)
    with ExitStack() as held:
        shop = held.enter_context(workshop(replace(installed, settings=general), "demo"))
        repository, models = _repository(shop.installation)
        command, ports = shop.command(repository, environment)
        client, log = Client(ports.host, ports.http_port), shop.scratch / "tritonserver.log"
        server = held.enter_context(command.running(held.enter_context(log.open("wb"))))
        if not wait_until(client.is_ready, START_SECONDS, 0.1, server.has_ended):
            late = f"is not ready after {START_SECONDS} s"
            state = "stopped while starting" if server.has_ended() else late
            raise _failure(f"Triton {state}. Its log says:", log)
        curl_lines = _try_each(client, models, say)
        if not once:
            with suppress(KeyboardInterrupt):
                say("\nTry:\n  " + "\n  ".join(curl_lines) + "\n\nCtrl-C stops it.")
                raise _failure(f"Triton stopped with status {server.wait()}:", log)
