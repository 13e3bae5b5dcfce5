"""What many small models cost when they are loaded on demand: idle memory, and a first request."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from triton_dev.bench.measure import Result, proportional_mib, tree_of
from triton_dev.bench.serving import Servers
from triton_dev.bench.throughput import Subject
from triton_dev.bench.traffic import exchanges, wait_for
from triton_dev.ports import reserve_ports
from triton_runtime.base.errors import Error
from triton_runtime.base.process import Child, Command
from triton_runtime.base.waiting import wait_until
from triton_runtime.client.http import Client

MODELS, TIMED, IDLE_SECONDS = 100, 21, 2
LIMIT_MIB, LIMIT_RATIO = 300, 2
FILE = f"load_on_demand = true\nidle_seconds = {IDLE_SECONDS}\n"


def _start(command: Command, client: Client, log: Path, held: ExitStack) -> Child:
    child = held.enter_context(command.running(held.enter_context(log.open("wb"))))
    wait_for(client.is_ready, child, log)
    return child


def results(prefix: Path, scratch: Path) -> Iterator[Result]:
    """Serve the models from a deployment file, beside a stock Triton that loads the same ones."""
    ours, stock = (Servers(prefix, scratch, reserve_ports(3)) for _ in range(2))
    subject = Subject(ours, "small", scratch)
    subject.add()
    names = [subject.name, *(f"copy{number}" for number in range(1, MODELS))]
    for name in names[1:]:
        shutil.copytree(scratch / "models" / subject.name, scratch / "models" / name)
    (file := scratch / "deployment.toml").write_text(FILE)
    (post,) = subject.posts([0])
    gateway, triton = (Client("127.0.0.1", servers.ports[0]) for servers in (ours, stock))

    def first_request_seconds(name: str) -> float:
        asked = replace(post, route=f"/v2/models/{name}/infer")
        seconds, ((_, body),) = exchanges(gateway.port, iter([asked]), 1)
        post.require_right(body)
        return seconds

    def load_seconds(name: str) -> float:
        start = time.perf_counter()
        triton.load(name, 60)
        return time.perf_counter() - start

    with ExitStack() as held:
        run = ours.command(prefix / "bin/triton-runtime", "run", file)
        server = _start(run, gateway, scratch / "ours.log", held)
        wait_for(
            lambda: "Ctrl-C" in (scratch / "ours.log").read_text(), server, scratch / "ours.log"
        )
        time.sleep(IDLE_SECONDS)
        at_start, processes = proportional_mib(server.pid), len(tree_of(server.pid))

        def await_idleness() -> None:
            if not wait_until(lambda: len(tree_of(server.pid)) <= processes, 300):
                raise Error("the idle models were not unloaded.")

        pairs = []
        with ExitStack() as beside:
            # Its quickest load. By default it would spend over a second more on each config.
            flags = "--model-control-mode=explicit", "--disable-auto-complete-config"
            explicit = stock.stock(*flags)
            _start(explicit, triton, scratch / "stock.log", beside)
            for name in names[:TIMED]:
                pairs.append((first_request_seconds(name), load_seconds(name)))
                await_idleness()
        # One after another, so that each load has to share the server with others' unloads.
        in_a_row = [first_request_seconds(name) for name in names[TIMED:]]
        await_idleness()
        afterwards = proportional_mib(server.pid)

    title = f"{MODELS} small ONNX models on demand"
    yield Result.of(f"{title}: idle MiB (PSS) at the start", LIMIT_MIB, [at_start])
    yield Result.of(f"{title}: idle MiB (PSS) after each has answered", LIMIT_MIB, [afterwards])
    yield Result.of(f"{title}: seconds of a first request", None, [first for first, _ in pairs])
    yield Result.of(f"{title}: the same, with no pause between them", None, in_a_row)
    ratios = [first / load for first, load in pairs]
    yield Result.of(f"{title}: a first request / stock Triton's load", LIMIT_RATIO, ratios)
