"""Start Triton on ports of its own, for the length of a `with` block."""

from contextlib import contextmanager
from pathlib import Path

from support import run, wait_for
from triton_dev.ports import reserve_ports
from triton_runtime.base.process import Command
from triton_runtime.client.http import Client


@contextmanager
def running_server(arguments, environment):
    """Run a command that becomes Triton, on free loopback ports. Yields a client."""
    ports = map(str, reserve_ports(3))
    names = ("TRITON_HTTP_PORT", "TRITON_GRPC_PORT", "TRITON_METRICS_PORT")
    environment = environment | dict(zip(names, ports, strict=True))
    client = Client("127.0.0.1", int(environment["TRITON_HTTP_PORT"]))
    log = Path(environment["HOME"], "server.log")
    with log.open("wb") as file, Command(arguments, environment).running(file) as process:
        wait_for(lambda: process.poll() is not None or client.is_ready())
        assert process.poll() is None, log.read_text()
        yield client
    assert process.returncode == 0, log.read_text()


def serving(prefix, environment, *extra):
    run(prefix / "bin/triton-resolve-model", env=environment)
    return running_server([prefix / "bin/triton-serve", "--", *extra], environment)
