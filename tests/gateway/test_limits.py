"""Each limit gives a quick refusal, and leaves other clients served."""

import json
import select
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import python_model, wait_for
from support.directors import Director
from support.fronts import answer_on, by_run, ran, sleeper, tensors, wire
from support.llms import llm

pytestmark = pytest.mark.slow

MOST_CONNECTIONS, MOST_REQUESTS = 40, 5
CHAT, MANY = {"model": "llm", "messages": [{"role": "user"}]}, 250_000
KEYS = dict.fromkeys(map("x{}".format, range(MANY)), 1)


@pytest.fixture(scope="module")
def gateway(triton_env, tmp_path_factory):
    with Director(triton_env, tmp_path_factory.mktemp("limits")) as host:
        yield by_run(
            host,
            *(sleeper("slow"), python_model("m", "x"), llm("llm")),
            TRITON_OPENAI_MAX_CONNECTIONS=MOST_CONNECTIONS,
            TRITON_OPENAI_MAX_REQUESTS=MOST_REQUESTS,
            TRITON_OPENAI_READ_TIMEOUT=3,
            TRITON_OPENAI_MAX_HELD_BYTES=10**7,
        )


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [1] * 1_200_000},
        {"messages": [{}] * 900_000},
        {"messages": [{"role": "user", "content": [1] * 1_200_000}]},
        {"messages": [{"role": "user", "tool_calls": [{}] * 900_000}]},
        {"messages": [{"role": "user", **KEYS}]},
        {"tools": [{}] * 900_000},
        {"stop": [1] * 1_200_000},
        {"modalities": [1] * 1_200_000},
        {"logit_bias": KEYS},
        KEYS,
    ],
)
def test_a_body_full_of_faults_takes_memory_in_proportion(gateway, fields):
    def peak():
        status = Path(f"/proc/{gateway.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    Path(f"/proc/{gateway.process.pid}/clear_refs").write_text("5")
    before, body = peak(), json.dumps(CHAT | fields).encode()
    answer = gateway.ask("/v1/chat/completions", body)
    assert (answer.status, len(answer.body) < 1000) == (400, True)
    # Parsing an empty object takes about 20 times its size.
    assert peak() - before < 30 * len(body)


def test_too_many_texts_are_refused_with_the_limit(gateway):
    for route, field in (("/v1/embeddings", "input"), ("/v1/rerank", "documents")):
        fields = {"model": "m", field: ["a"] * 2049} | ({"query": "a"} if field != "input" else {})
        answer = gateway.ask(route, fields)
        assert (answer.status, "it has 2049 items. Send from 1 to 2048" in answer.body) == (
            400,
            True,
        )


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET /v2 HTTP/1.1\r\nA: " + b"a" * 70_000 + b"\r\n\r\n", 413),
        (b"GET /v2 HTTP/1.1\r\nA: " + b"a" * 2_000_000, 413),
        (b"GET /v2 HTTP/1.1\r\n" + b"A: a\r\n" * 100_000, 413),
        (b"GET /" + b"a" * 100_000, 413),
        (b"POST /v1/embeddings HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n", 413),
        (b"\x16\x03\x01 not HTTP", 400),
        (b"DELETE /v2/models/m HTTP/1.1\r\n\r\n", 405),
        (b"", 408),
        (b"GET /v2 HTTP/1.1\r\nA", 408),
        (wire("/v1/embeddings", {})[:-1], 408),
        (wire("/v2/models/m/infer", b" " * 5_000_000)[:-1], 408),
    ],
    ids=lambda given: str(given)[:40],
)
def test_a_request_that_is_too_large_or_stalls_is_refused(gateway, sent, status):
    with gateway.connect(sent) as connection:
        answer = answer_on(connection)
    assert (answer.status, "error" in json.loads(answer.body)) == (status, True)
    wait_for(lambda: f"id={answer.headers['X-Request-Id']}" in gateway.started.log)
    assert gateway.infer("m", 1, 2).status == 200


def test_a_trickle_is_refused_and_a_steady_upload_is_not(gateway):
    def send(size):
        request = wire("/v2/models/m/infer", json.dumps(tensors(1, 2)).encode() + b" " * 10 * size)
        with gateway.connect(request[: -10 * size]) as connection:
            for _ in range(6 if size == 1 else 10):
                time.sleep(0.5)
                connection.sendall(b" " * size)
            return answer_on(connection).status

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(send, (1, 4096))) == [408, 200]


def test_one_models_overload_starves_no_other(gateway):
    with ThreadPoolExecutor(MOST_REQUESTS) as pool:
        waiting = [pool.submit(gateway.infer, "slow", 1, 1.5) for _ in range(MOST_REQUESTS)]
        wait_for(lambda: gateway.metric("triton_gateway_active_requests") == MOST_REQUESTS)
        refused = gateway.infer("slow", 2, 0)
        assert gateway.infer("m", 1, 2).status == 200
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert "slow is at its limit of 5 requests" in refused.body
    assert ({one.result().status for one in waiting}, set(ran(gateway.host))) == ({200}, {1})


def test_large_bodies_share_a_limit_that_small_ones_are_spared(gateway):
    upload = wire("/models/absent", b" " * 6 * 10**6)
    with gateway.connect(upload[:-1]) as first, gateway.connect(upload[:-1]) as second:
        (refused, *_), _, _ = select.select([first, second], [], [], 60)
        assert (answer_on(refused).status, gateway.infer("m", 1, 2).status) == (429, 200)
    wait_for(lambda: gateway.metric("triton_gateway_connections") == 1)
    assert gateway.ask("/models/absent", b" " * 9 * 10**6).status == 404


def test_past_the_limit_on_connections_only_an_idle_one_makes_way(gateway):
    wait_for(lambda: gateway.metric("triton_gateway_connections") == 1)
    request = wire("/v2/models/m/infer", tensors(1, 2))
    held = [gateway.connect(request[:-1]) for _ in range(MOST_CONNECTIONS)]
    assert "limit of 40 connections" in (refused := gateway.infer("m", 1, 2)).body
    for connection in held:
        connection.sendall(request[-1:])
        assert answer_on(connection).status == 200
    wait_for(lambda: gateway.infer("m", 1, 2).status == 200)
    assert (refused.status, held[0].recv(1)) == (429, b"")
    held[-1].sendall(request)
    assert answer_on(held[-1]).status == 200
    for connection in held:
        connection.close()


def test_pipelined_requests_are_answered_in_order_up_to_a_limit(gateway):
    request = wire("/v2/models/m/infer", tensors(1, 2))
    last = wire("/v2/models/m/infer", tensors(3, 4), "Connection: close")
    with gateway.connect(request * 10 + last) as connection, connection.makefile("rb") as replies:
        said = replies.read()
    assert (said.count(b"200 OK"), said.endswith(b"[3.0,4.0]}]}")) == (11, True)
    with gateway.connect(request * 500) as connection:
        assert answer_on(connection).status == 429
    assert "Traceback" not in gateway.started.log
