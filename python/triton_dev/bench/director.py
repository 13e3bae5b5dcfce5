"""What the router costs: MiniLM's throughput through it, and its memory for a large body."""

import http.client
import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from triton_dev import CHECKOUT
from triton_dev.bench.measure import MIB, Result, children_of, peak_mib
from triton_dev.bench.traffic import BEARER, KEYED, Post, requests_a_second, wait_for
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command
from triton_runtime.client.http import Client

ROUNDS, SECONDS, CONCURRENCY = 31, 1, 8
ROUTER_PORT, INSTANCE_PORT = 27990, 28000
FILE = f"""\
listen = "127.0.0.1:{ROUTER_PORT}"
instances.cpu = {{ gpus = [], port = {INSTANCE_PORT} }}
profiles.all.cpu = ["minilm", "identity_fp32"]
"""
TEXT = "Copy the packages across the air gap and start the server offline."


def _echo(mebibytes: int) -> None:
    """As binary tensors, which this process never holds either."""
    size, piece = mebibytes * MIB, os.urandom(MIB)
    tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [1, size // 4]}
    inputs = [{**tensor, "parameters": {"binary_data_size": size}}]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    lengths = {"Inference-Header-Content-Length": len(head), "Content-Length": len(head) + size}
    connection = http.client.HTTPConnection("127.0.0.1", ROUTER_PORT)
    headers = BEARER | {name: str(length) for name, length in lengths.items()}
    body = [head, *[piece] * mebibytes]
    connection.request("POST", "/v2/models/identity_fp32/infer", body, headers)
    reply = connection.getresponse()
    said = reply.read(int(reply.headers.get("Inference-Header-Content-Length", 1000)))
    if sum(found == piece for found in iter(partial(reply.read, MIB), b"")) != mebibytes:
        raise Error(f"the router changed a large body: {said!r}")


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    environment = {"PATH": os.defpath, "HOME": str(scratch), **KEYED}
    environment["FLOX_ENV_PROJECT"] = str(CHECKOUT)
    quiet = environment | {"TRITON_VERBOSITY": "0"}
    models = Command([prefix / "bin/triton-setup-models"], quiet).output()
    (scratch / "director.toml").write_text(f"repository = {json.dumps(models)}\n{FILE}")
    command = Command([prefix / "bin/triton-runtime", "director", "run", scratch], environment)
    router, direct = (
        Client("127.0.0.1", port, keys=BEARER) for port in (ROUTER_PORT, INSTANCE_PORT)
    )
    with (scratch / "log").open("wb") as log, command.running(log) as child:
        wait_for(router.is_ready, child, scratch / "log")
        router.call("/director/profiles/all/load", {})
        name = direct.call("/v2/models/minilm")["inputs"][0]["name"]
        request = {"inputs": [{"name": name, "datatype": "BYTES", "shape": [1, 1], "data": [TEXT]}]}
        right = direct.call("/v2/models/minilm/infer", request)["outputs"][0]["data"]
        posts = [Post("/v2/models/minilm/infer", json.dumps(request).encode(), right)]

        def rate(client: Client) -> float:
            return requests_a_second(client.port, posts, CONCURRENCY, SECONDS)

        rate(router)
        rounds = [(rate(router), rate(direct)) for _ in range(ROUNDS)]
        rates = [straight for _, straight in rounds]
        yield Result.of("director: MiniLM's requests a second, direct", None, rates)
        ratios = [routed / straight for routed, straight in rounds]
        yield Result.of("director: MiniLM through the router / direct", None, ratios, floor=0.85)

        process, peaks = max(children_of(child.pid)), []
        for mebibytes in (16, 512):
            _echo(mebibytes)
            peaks.append(peak_mib(process))
        yield Result.of("director: the router's peak MiB with a 512 MiB body", None, peaks[1:])
        yield Result.of("director: that / its peak with 16 MiB", 1.1, [peaks[1] / peaks[0]])
