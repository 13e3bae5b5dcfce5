"""What a load balancer relies on: truthful health routes, and a stop that loses nothing."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tritonclient.grpc as triton

from support import python_model, wait_for
from support.fronts import EVERY_WAY, Gateway, answer_on, by_run, by_serve, tensors, wire
from support.llms import llm

pytestmark = pytest.mark.slow

INFER = wire("/v2/models/m/infer", tensors(1, 2))


def health(gateway):
    return [gateway.ask(f"/health/{route}").status for route in ("live", "ready")]


def test_a_restart_is_live_while_it_loads_and_not_ready_without_every_model(host):
    hold = host.root / "hold"
    code = f"import os, time\nif os.path.exists('{hold}'): time.sleep(1); raise OSError('gone')"
    host.add(python_model("m", "x"), python_model("frail", "x", code))
    gateway = Gateway(host, host.front(), host.openai_port)
    assert health(gateway) == [200, 200]
    hold.touch()
    gateway.started.server.kill()
    gateway.started.said("Restarting Triton")
    wait_for(lambda: health(gateway) == [200, 503])
    gateway.started.said("Triton is ready", 2)
    wait_for(lambda: "frail: OSError: gone" in gateway.ask("/health/ready").body)
    assert (health(gateway), gateway.infer("m", 1, 2).status) == ([200, 503], 200)
    hold.unlink()
    wait_for(lambda: health(gateway) == [200, 200])


@pytest.mark.parametrize("start", EVERY_WAY)
def test_a_stop_answers_a_connection_in_use_once_more_and_closes_an_idle_one(host, start):
    gateway = start(host, python_model("m", "x"))
    with gateway.connect(INFER) as idle, gateway.connect(INFER) as busy:
        assert answer_on(idle).status == 200
        gateway.started.child.terminate()
        while (answer := answer_on(busy)).headers["Connection"] != "close":
            assert answer.status == 200
            time.sleep(0.2)
            busy.sendall(INFER)
        assert (answer.status, busy.recv(1), idle.recv(1)) == (200, b"", b"")
    assert gateway.started.child.wait(60) == 0


def test_so_it_does_after_a_stream_that_began_before_it(host):
    gateway = by_run(host, python_model("m", "x"), llm("llm"))
    body = {"model": "llm", "prompt": "go", "stream": True, "max_tokens": 100}
    with gateway.connect(wire("/v1/completions", body)) as connection:
        connection.recv(1, socket.MSG_PEEK)
        gateway.started.child.terminate()
        stream = answer_on(connection)
        assert (stream.headers["Connection"], stream.body.split()[-1]) == (None, "[DONE]")
        connection.sendall(INFER)
        last = answer_on(connection)
    assert (last.status, last.headers["Connection"]) == (200, "close")


def test_grpc_clients_connect_afresh_at_an_age_and_lose_no_call(host):
    variables = {"TRITON_ADMIN_KEY": "open-sesame", "TRITON_GRPC_CONNECTION_AGE": 0.2}
    gateway, port = by_serve(host, python_model("m", "x"), **variables), host.ports[1]
    process, peers = gateway.process, set()

    def has_moved_often():
        assert all(pool.map(client.is_model_ready, ["m"] * 100))
        peers.update(one.raddr for one in process.net_connections() if one.laddr.port == port)
        return len(peers) > 10

    with triton.InferenceServerClient(f"127.0.0.1:{port}") as client, ThreadPoolExecutor(8) as pool:
        wait_for(has_moved_often)
