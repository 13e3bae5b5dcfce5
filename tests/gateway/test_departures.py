"""Clients that leave. DEPARTURES sets how many do so on each front."""

import os
import random
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import python_model, wait_for, write_tree
from support.fronts import by_director, by_run, by_serve, ran, sleeper, tensors, wire
from support.hosts import alive
from support.hub import minilm_repository
from support.llms import llm

pytestmark = pytest.mark.slow

DEPARTURES = int(os.environ.get("DEPARTURES", "6000"))
CLIENTS = 8
CHAT = {"model": "llm", "messages": [{"role": "user", "content": "say(a b)"}]}
ROUTES = {
    "embeddings": ("/v1/embeddings", {"model": "hub", "input": "a"}),
    "pooling": ("/v1/embeddings", {"model": "pooling", "input": "a"}),
    "inference": ("/models/hub", {"inputs": "a"}),
    "chat": ("/v1/chat/completions", CHAT),
    "stream": ("/v1/chat/completions", CHAT | {"stream": True}),
    "endless": ("/v1/completions", {"model": "llm", "prompt": "go", "stream": True}),
    "tensors": ("/v2/models/m/infer", tensors(1, 2)),
    "generate": ("/v2/models/llm/generate_stream", {"text_input": "say(a b)", "stream": True}),
}


def leave(gateway, requests, count):
    """At any moment from before an answer to after it, and with a reset or a plain close."""

    def client(seed):
        source = random.Random(seed)
        for _ in range(count // CLIENTS):
            with gateway.connect(source.choice(requests)) as connection:
                time.sleep(source.expovariate(100))
                if source.random() < 0.5:
                    connection.setsockopt(
                        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    )

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))


def settle(gateway):
    wait_for(lambda: not gateway.metric("triton_gateway_active_requests"))
    wait_for(lambda: not gateway.metric("nv_inference_pending_request_count"))


@pytest.mark.parametrize("start", [by_run, by_director])
def test_departures_on_every_route_crash_nothing_and_leave_nothing(host, user, hub, start):
    hub.push(minilm_repository(host.prefix))
    adding = ("models", "add", "hub", "hf://org/repo", "--task", "auto")
    host.run("triton-runtime", *adding, HF_ENDPOINT=hub.server.url)
    gateway = start(host, llm("llm"), llm("pooling", runner="pooling"), python_model("m", "x"))
    parts = [gateway.started.server, gateway.process]
    chosen = os.environ.get("DEPARTURE_ROUTES", " ".join(ROUTES)).split()
    leave(gateway, [wire(*ROUTES[name]) for name in chosen], DEPARTURES)
    settle(gateway)
    wait_for(lambda: host.notes("prompt").count("go") == host.notes("cancelled").count("go"))
    assert gateway.metric("triton_gateway_requests_total", status="499") > DEPARTURES / 20
    for route, body in (ROUTES[name] for name in ROUTES if name != "endless"):
        assert gateway.ask(route, body).status == 200
    assert (alive(parts), gateway.metric("triton_model_repairs_total")) == (parts, 0)
    assert "Traceback" not in gateway.started.log
    wait_for(lambda: all(part.num_fds() < 200 for part in parts))


def test_a_request_whose_caller_has_gone_is_never_run(host):
    gateway = by_run(host, sleeper("m"))
    with ThreadPoolExecutor() as pool:
        # One runs, and Triton is given the next.
        ahead = [pool.submit(gateway.infer, "m", number, 3) for number in (1, 1)]
        wait_for(lambda: gateway.metric("nv_inference_pending_request_count"))
        leaving = [gateway.connect(wire("/v2/models/m/infer", tensors(2, 0))) for _ in range(50)]
        staying = pool.submit(gateway.infer, "m", 3, 0)
        wait_for(lambda: gateway.metric("triton_gateway_queue_depth", model="m") == 51)
        for connection in leaving:
            connection.close()
    assert ([one.result().status for one in (*ahead, staying)], ran(host)) == ([200] * 3, [1, 1, 3])


def test_a_model_that_is_updated_while_clients_leave_is_freed(host):
    def embedder(number):
        files = python_model("e", f"(time.sleep(0.01), numpy.full((1, 2), {number}))[1]")
        files["e/config.pbtxt"] = files["e/config.pbtxt"].replace(
            "FP32 dims: -1", "STRING dims: 1", 1
        )
        return files | {"e/1/model.py": "import numpy, time" + files["e/1/model.py"]}

    gateway = by_serve(host, embedder(0))
    text = {"name": "INPUT0", "datatype": "BYTES", "shape": [1, 1], "data": ["a"]}
    asked = ("/v1/embeddings", {"model": "e", "input": "a"})
    requests = [wire(*asked), wire("/v2/models/e/infer", {"inputs": [text]})]
    for number in (1, 2, 3):
        with ThreadPoolExecutor() as pool:
            leaving = pool.submit(leave, gateway, requests, 1600)
            write_tree(host.repository, embedder(number))
            host.client.load("e", 60)
            leaving.result()
    wait_for(lambda: len(gateway.started.server.children()) == 1, 60)
    assert "[3.0,3.0]" in gateway.ask(*asked).body
