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
from triton_runtime.host.ports import UNIX
from triton_runtime.models.assemble.backends import backends_to_serve
from triton_runtime.server.start.command import server_arguments, server_environment


@dataclass(frozen=True)
class Workshop:
    installation: Installation
    """With the scratch directory as its cache."""
    scratch: Path
    backends: Path | None

    def command(
        self, repository: Path, socket: Path, environment: Mapping[str, str], *flags: str
    ) -> tuple[Command, settings.Listening]:
        """Return the command of a Triton that listens only on `socket`, and for gRPC beside it.

        On a port, any user or web page could have it load code of their own.
        """
        ports = settings.load(settings.Listening, {})
        binary, server = self.installation.server(), settings.load(settings.Server, {})
        exposed = driver.expose(
            driver.find_libraries(environment.get("LD_LIBRARY_PATH")), self.scratch
        )
        arguments = server_arguments(binary, ports, server, repository, self.backends)
        variables = server_environment(environment, self.backends, exposed)
        # Triton adds the port's number to the name of its gRPC socket.
        arguments += [f"--{protocol}-address={UNIX}{socket}" for protocol in ("http", "grpc")]
        return Command([*arguments, "--allow-metrics=false", *flags], variables), ports


@contextmanager
def workshop(installed: Installation, purpose: str) -> Iterator[Workshop]:
    installed.server()  # Without one, nothing else is worth saying.
    with tempfile.TemporaryDirectory(prefix=f"triton-{purpose}-") as name:
        general = replace(installed.settings, flox_cache=Path(name))
        installation = replace(installed, settings=general)
        backends = backends_to_serve(installation)
        yield Workshop(installation, Path(name), backends and private.plain_path(backends))
