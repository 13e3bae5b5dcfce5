"""What the router costs: in throughput, with dashboards open, for a load, and for a large body."""

import http.client
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from triton_dev import CHECKOUT, environments
from triton_dev.bench.measure import MIB, Result, children_of, peak_mib
from triton_dev.bench.serving import HERE
from triton_dev.bench.traffic import BEARER, KEYED, Post, requests_a_second, wait_for
from triton_dev.ports import reserve_ports
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Command
from triton_runtime.base.waiting import wait_until
from triton_runtime.client.http import Client

ROUNDS, SECONDS, CONCURRENCY = 31, 1, 8
DASHBOARDS, WATCHED_SECONDS, LOADS = 10, 2, 11
# Each small model, and the instance that FILE puts it on.
SMALL = {"small_0": "cpu", "small_1": "cpu", "small_2": "other", "small_3": "other"}
FILE = """\
listen = "127.0.0.1:{router}"
instances.cpu = {{ gpus = [], port = {cpu} }}
instances.other = {{ gpus = [], port = {other} }}
profiles.small = {{ cpu = ["small_0", "small_1"], other = ["small_2", "small_3"] }}
profiles.all.cpu = ["minilm", "identity_fp32"]
"""
TEXT = "Copy the packages across the air gap and start the server offline."


def _echo(port: int, mebibytes: int) -> None:
    """As binary tensors, which this process never holds either."""
    size, piece = mebibytes * MIB, os.urandom(MIB)
    tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [1, size // 4]}
    inputs = [{**tensor, "parameters": {"binary_data_size": size}}]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    lengths = {"Inference-Header-Content-Length": len(head), "Content-Length": len(head) + size}
    connection = http.client.HTTPConnection("127.0.0.1", port)
    headers = BEARER | {name: str(length) for name, length in lengths.items()}
    body = [head, *[piece] * mebibytes]
    connection.request("POST", "/v2/models/identity_fp32/infer", body, headers)
    reply = connection.getresponse()
    said = reply.read(int(reply.headers.get("Inference-Header-Content-Length", 1000)))
    if sum(found == piece for found in iter(partial(reply.read, MIB), b"")) != mebibytes:
        raise Error(f"the router changed a large body: {said!r}")


@contextmanager
def _dashboards(port: int) -> Iterator[None]:
    """They ask as the page does, each at its own moment. Browsers would be on other machines."""
    is_over = threading.Event()

    def watch(pause: float) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            while not is_over.wait(pause):
                connection.request("GET", "/dashboard/state", headers=BEARER)
                pause = json.load(connection.getresponse())["next_seconds"]

    with ThreadPoolExecutor(DASHBOARDS) as pool:
        watchers = [pool.submit(watch, number / DASHBOARDS) for number in range(DASHBOARDS)]
        try:
            yield
        finally:
            is_over.set()
    for watcher in watchers:
        watcher.result()


def _watched_results(port: int, posts: list[Post], router: int) -> Iterator[Result]:
    def rate() -> float:
        return requests_a_second(port, posts, CONCURRENCY, WATCHED_SECONDS)

    def watched() -> float:
        with _dashboards(port):
            return rate()

    def idle_share() -> float:
        before = time.clock_gettime(clock := (~router << 3) | 2)  # Linux's clock of its CPU time.
        time.sleep(10)
        return (time.clock_gettime(clock) - before) * 10

    watched()
    # Each order as often as the other, so that a drift cancels.
    rounds = [(watched(), rate(), rate(), watched()) for _ in range(ROUNDS)]
    lost = [100 - 100 * (first + last) / (second + third) for first, second, third, last in rounds]
    yield Result.of("director: percent of its throughput that ten dashboards cost", 2, lost)
    alone = idle_share()
    with _dashboards(port):
        yield Result.of("director: percent of a core that they cost", None, [idle_share() - alone])


def _loading_result(router: Client, instance_ports: dict[str, int]) -> Result:
    clients = {name: Client("127.0.0.1", instance_ports[on]) for name, on in SMALL.items()}

    def is_gone(name: str) -> bool:
        own = (entry for entry in clients[name].index() if entry["name"] == name)
        return all(entry.get("state", "UNAVAILABLE") == "UNAVAILABLE" for entry in own)

    def directly() -> float:
        python = environments.with_project("bench", []) / "bin/python"
        ports = json.dumps({name: client.port + 1 for name, client in clients.items()})
        return float(Command([python, "-P", HERE / "grpc_loader.py", ports], {}).output())

    def as_profile() -> float:
        start = time.perf_counter()
        router.call("/director/profiles/small/load", {})
        return time.perf_counter() - start

    def seconds_of(load: Callable[[], float]) -> float:
        taken = load()
        if any(map(is_gone, clients)):
            raise Error("a small model was not loaded.")
        router.call("/director/profiles/small/unload", {})
        if not wait_until(lambda: all(map(is_gone, clients)), 60):
            raise Error("a small model was not unloaded.")
        return taken

    seconds_of(as_profile)
    ratios = [seconds_of(as_profile) / seconds_of(directly) for _ in range(LOADS)]
    return Result.of("director: loading four small models / directly, in parallel", 1.3, ratios)


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    environment = {"PATH": os.defpath, "HOME": str(scratch), **KEYED}
    environment["FLOX_ENV_PROJECT"] = str(CHECKOUT)
    for name in SMALL:
        home = shutil.copytree(CHECKOUT / "models/identity_fp32", scratch / "models" / name)
        config = home / "config.pbtxt"
        config.write_text(config.read_text().replace("identity_fp32", name))
    # An instance takes three ports in a row.
    ports = {
        "router": reserve_ports(1)[0],
        "cpu": reserve_ports(3)[0],
        "other": reserve_ports(3)[0],
    }
    (scratch / "director.toml").write_text(FILE.format(**ports))
    command = Command([prefix / "bin/triton-runtime", "director", "run", scratch], environment)
    router, direct = (Client("127.0.0.1", ports[name], keys=BEARER) for name in ("router", "cpu"))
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
        yield from _watched_results(router.port, posts, process)
        yield _loading_result(router, ports)
        for mebibytes in (16, 512):
            _echo(router.port, mebibytes)
            peaks.append(peak_mib(process))
        yield Result.of("director: the router's peak MiB with a 512 MiB body", None, peaks[1:])
        yield Result.of("director: that / its peak with 16 MiB", 1.1, [peaks[1] / peaks[0]])
