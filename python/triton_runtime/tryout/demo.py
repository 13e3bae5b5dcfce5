"""The demo: a private Triton, which shares nothing with one that may already be running."""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from triton_runtime import settings
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Child, Command
from triton_runtime.base.waiting import wait_until
from triton_runtime.client.http import Client
from triton_runtime.host import driver
from triton_runtime.host.installation import Installation
from triton_runtime.host.invocation import Invocation
from triton_runtime.host.ports import free_ports
from triton_runtime.models.assemble.backends import assemble_backends
from triton_runtime.models.assemble.models import assemble_models
from triton_runtime.repository.model import Model
from triton_runtime.serving.start.command import server_arguments, server_environment
from triton_runtime.serving.start.view import repository_to_serve
from triton_runtime.tryout.examples import curl_line, try_model

START_SECONDS = 300
LOG_LINES = 8


@dataclass(frozen=True)
class DemoServer:
    client: Client
    models: list[Model]
    """Those that are no ensemble's step, or that bring an example."""
    process: Child
    log: Path

    def failure(self, summary: str) -> Error:
        """An error that quotes the log, which goes when the demo ends."""
        lines = self.log.read_text(errors="replace").splitlines()
        telling = [line for line in lines if re.search(r"failed to (load|start)", line)]
        return Error("\n".join([summary, *(telling or lines)[-LOG_LINES:]]))

    def wait_until_ready(self) -> None:
        if wait_until(self.client.is_ready, START_SECONDS, 0.1, self.process.has_ended):
            return
        if self.process.has_ended():
            raise self.failure("Triton stopped while starting. Its log says:")
        raise self.failure(f"Triton is not ready after {START_SECONDS} s. Its log ends:")


@contextmanager
def serving(installed: Installation, environment: Mapping[str, str]) -> Iterator[DemoServer]:
    binary = installed.server()
    with tempfile.TemporaryDirectory(prefix="triton-demo-") as scratch:
        general = replace(installed.settings, flox_cache=Path(scratch), backend_directory=None)
        installation = replace(installed, settings=general)
        backends = assemble_backends(installation)
        repository = repository_to_serve(
            assemble_models(installation), installation, Invocation([])
        )
        models = {name: model for name, model in repository.models.items() if not model.is_clutter}
        if not models:
            raise Error("no models are installed. Run scripts/demo, or install a model package.")
        steps = {step for model in models.values() for step in model.step_names}
        shown = [
            model
            for name, model in models.items()
            if name not in steps or (model.path / "example.json").exists()
        ]

        http, grpc, metrics = free_ports(3)
        defaults = settings.load(settings.Listening, {})
        options = replace(defaults, http_port=http, grpc_port=grpc, metrics_port=metrics)
        flags = settings.load(settings.Server, {})
        libraries = driver.find_libraries(environment.get("LD_LIBRARY_PATH"))
        command = Command(
            server_arguments(binary, options, flags, repository.path, backends),
            server_environment(environment, backends, driver.expose(libraries, Path(scratch))),
        )
        log = Path(scratch, "tritonserver.log")
        with log.open("wb") as file, command.running(file) as process:
            server = DemoServer(Client(options.host, http), shown, process, log)
            server.wait_until_ready()
            yield server


def run(
    installed: Installation, environment: Mapping[str, str], once: bool, say: Callable[[str], None]
) -> None:
    with serving(installed, environment) as server:
        client, curl_lines = server.client, []
        say(f"Triton {client.version()} is serving at {client.url()}\n")
        for model in server.models:
            trial = try_model(client, model)
            say(f"{model.name}: " + "\n  ".join(trial.lines))
            curl_lines.append(curl_line(client, model, trial))
        if not once:
            with suppress(KeyboardInterrupt):
                say("\nTry:\n  " + "\n  ".join(curl_lines) + "\n\nCtrl-C stops it.")
                raise server.failure(f"Triton stopped with status {server.process.wait()}:")
