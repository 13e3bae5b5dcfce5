"""A Triton for one command's own use, which shares nothing with one that may be running."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from triton_runtime import settings
from triton_runtime.base.process import Command
from triton_runtime.host import driver, private
from triton_runtime.host.installation import Installation
from triton_runtime.host.ports import free_ports
from triton_runtime.models.assemble.backends import backends_to_serve
from triton_runtime.serving.start.command import server_arguments, server_environment


@dataclass(frozen=True)
class Workshop:
    installation: Installation
    """With the scratch directory as its cache."""
    scratch: Path
    backends: Path | None

    def command(
        self, repository: Path, environment: Mapping[str, str], *flags: str
    ) -> tuple[Command, settings.Listening]:
        """On free ports of the loopback address."""
        (http, grpc, metrics), defaults = free_ports(3), settings.load(settings.Listening, {})
        ports = replace(defaults, http_port=http, grpc_port=grpc, metrics_port=metrics)
        binary, server = self.installation.server(), settings.load(settings.Server, {})
        exposed = driver.expose(
            driver.find_libraries(environment.get("LD_LIBRARY_PATH")), self.scratch
        )
        arguments = server_arguments(binary, ports, server, repository, self.backends)
        variables = server_environment(environment, self.backends, exposed)
        return Command([*arguments, *flags], variables), ports


@contextmanager
def workshop(installed: Installation, purpose: str) -> Iterator[Workshop]:
    installed.server()  # Without one, nothing else is worth saying.
    with tempfile.TemporaryDirectory(prefix=f"triton-{purpose}-") as name:
        general = replace(installed.settings, flox_cache=Path(name))
        installation = replace(installed, settings=general)
        backends = backends_to_serve(installation)
        yield Workshop(installation, Path(name), backends and private.plain_path(backends))
