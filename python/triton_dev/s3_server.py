"""SeaweedFS on loopback: a real S3 server for the tests and the benchmarks."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from triton_dev import environments
from triton_dev.ports import reserve_ports
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command
from triton_runtime.base.waiting import wait_until
from triton_runtime.host.ports import Endpoint

ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy-secret-key"
START_SECONDS = 120

FLAGS = (
    *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.peers=none", "-master.telemetry=false"),
    *("-s3", "-s3.port.iceberg=0", "-volume.max=0", "-master.volumeSizeLimitMB=1024"),
)
PORT_FLAGS = [
    f"-{service}.port{protocol}"
    for service in ("s3", "master", "volume", "filer")
    for protocol in ("", ".grpc")
]


@contextmanager
def running(directory: Path) -> Iterator[dict[str, str]]:
    """Yield the variables that lead a client to it."""
    directory.mkdir(parents=True, exist_ok=True)
    keys, log = directory / "keys.json", directory / "server.log"
    identity = {
        "name": "owner",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "List", "Read", "Write"],
    }
    keys.write_text(json.dumps({"identities": [identity]}))
    ports = reserve_ports(len(PORT_FLAGS))
    command = Command(
        [
            *(environments.conda_prefix("s3-server") / "bin/weed", "server", *FLAGS),
            *(f"-dir={directory}", f"-s3.config={keys}"),
            *(f"{flag}={port}" for flag, port in zip(PORT_FLAGS, ports, strict=True)),
        ],
        {"PATH": os.defpath, "HOME": str(directory), "TMPDIR": str(directory)},
    )
    # It takes 30 s to obey SIGTERM.
    with log.open("wb") as file, command.running(file, grace=0) as server:
        endpoint = Endpoint.at("http", "127.0.0.1", ports[0])
        if not wait_until(endpoint.listeners, START_SECONDS, 0.1, server.has_ended):
            raise Error(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
        yield {
            "R2_ENDPOINT_URL": f"http://127.0.0.1:{ports[0]}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
