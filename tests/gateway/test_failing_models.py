"""What a client of the gateway sees when a model hangs or dies."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

import pytest

from support import python_model, wait_for
from support.fronts import EVERY_WAY, by_director, by_run, ran, sleeper, with_minilm
from support.hosts import alive
from triton_runtime.host import processes

pytestmark = pytest.mark.slow


@contextmanager
def repeating(*calls):
    """Yields what each has returned so far."""
    is_over, results = Event(), [[] for _ in calls]

    def repeat(call, own):
        while not is_over.wait(0.01):
            own.append(call())

    with ThreadPoolExecutor(len(calls)) as pool:
        jobs = list(map(pool.submit, [repeat] * len(calls), calls, results))
        try:
            yield results
        finally:
            is_over.set()
    assert [job.result() for job in jobs] == [None] * len(calls)


def health_of(host, start, model):
    is_director = start is by_director
    said = host.run("triton-test", "health", "--json", status=None).stdout
    models = (
        json.loads(said)["instances"][0]["models"] if is_director else json.loads(said)["models"]
    )
    return next(one["health"] for one in models if one["name"] == model)


@pytest.mark.parametrize("start", EVERY_WAY)
def test_a_hung_model_is_replaced_and_its_neighbour_loses_nothing(host, start):
    gateway = start(host, sleeper("m"), python_model("other", "x"), TRITON_HANG_TIMEOUT=3)
    server, stubs = gateway.started.server, gateway.stubs("m")
    before = server.num_fds()

    def impatient():
        with suppress(TimeoutError):
            gateway.infer("m", 2, 0, seconds=0.02)
        return server.num_fds()

    def patient():
        return gateway.infer("m", 3, 0).status

    with ThreadPoolExecutor() as pool:
        first = pool.submit(gateway.infer, "m", 1, 9999)
        wait_for(lambda: ran(host))
        calls = (lambda: gateway.infer("other", 1, 2).status, patient, impatient, impatient)
        with repeating(*calls) as (neighbours, patients, descriptors, _):
            wait_for(lambda: health_of(host, start, "m").startswith("hung"))
            wait_for(lambda: 200 in patients)
    assert (first.result().status, first.result().headers["Retry-After"]) == (503, "1")
    assert "answered nothing for 3 s" in first.result().body
    assert (set(neighbours), set(patients)) == ({200}, {200, 503})
    assert (alive([server, *stubs]), max(descriptors) - before < 20) == ([server], True)
    assert gateway.metric("triton_model_repairs_total", model="m", cause="hung") == 1


def test_a_slow_model_is_left_alone_and_a_lone_call_that_hangs_gets_504(host):
    gateway = by_run(host, sleeper("slow"), sleeper("lone"), TRITON_HANG_TIMEOUT=4)
    stubs = gateway.stubs("slow")
    with ThreadPoolExecutor(10) as pool:
        lone = pool.submit(gateway.infer, "lone", 1, 9999)
        statuses = list(pool.map(lambda n: gateway.infer("slow", n, 2.5).status, range(9)))
    assert (statuses, gateway.stubs("slow"), lone.result().status) == ([200] * 9, stubs, 504)


@pytest.mark.parametrize("start", EVERY_WAY)
def test_a_dead_stub_gives_503_on_every_route_and_never_404(host, start):
    gateway = start(with_minilm(host))
    text = {"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": ["a"]}
    text["name"] = json.loads(gateway.ask("/v2/models/minilm").body)["inputs"][0]["name"]
    asked = (
        ("/v1/embeddings", {"model": "minilm", "input": "a"}),
        ("/models/minilm", {"inputs": "a"}),
        ("/v2/models/minilm/infer", {"inputs": [text]}),
        ("/v2/models/minilm_pool/ready", None),
    )
    with repeating(*(lambda one=one: gateway.ask(*one) for one in asked)) as results:
        wait_for(lambda: all(results))
        for number in (1, 2):
            gateway.stubs("minilm_pool")[0].kill()
            wait_for(lambda n=number: gateway.metric("triton_model_repairs_total") == n)
            wait_for(lambda: gateway.ask(*asked[0]).status == 200)
        wait_for(lambda: all(own[-1].status == 200 for own in results))
    for own in results:
        failed = [answer for answer in own if answer.status != 200]
        assert {(one.status, one.headers["Retry-After"]) for one in failed} <= {(503, "1")}, failed
    assert any(answer.status == 503 for own in results for answer in own)
    assert gateway.ask("/v2/models/absent/infer", {}).status == 404


def test_a_stub_that_dies_between_requests_gets_none_and_so_is_freed(host):
    gateway = by_run(host, python_model("m", "x"))
    assert gateway.infer("m", 1, 2).status == 200
    gateway.started.process.suspend()  # Or the supervisor might see it first.
    processes.kill(gateway.stubs("m"))
    assert gateway.infer("m", 1, 2).status == 503
    gateway.started.process.resume()
    wait_for(lambda: gateway.infer("m", 1, 2).status == 200)
    wait_for(lambda: len(gateway.started.server.children()) == 1, 30)


@pytest.mark.parametrize("start", [by_run, by_director])
def test_a_neighbour_answers_for_as_long_as_a_load_takes(host, start):
    hold, is_held = host.root / "hold", host.root / "is-held"
    waiting = (
        f"import os, time\nwhile os.path.exists('{hold}'): open('{is_held}', 'w'); time.sleep(0.1)"
    )
    gateway = start(host, python_model("m", "x", waiting), python_model("other", "x"))
    assert gateway.infer("other", 1, 2).status == 200
    hold.touch()
    gateway.stubs("m")[0].kill()
    wait_for(is_held.exists)
    assert [gateway.infer(name, 1, 2, seconds=30).status for name in ("other", "m")] == [200, 503]
    hold.unlink()


def test_a_frozen_gateway_is_replaced(host):
    gateway = by_run(host, python_model("m", "x"))
    gateway.process.suspend()
    gateway.started.said("Restarting it")
    wait_for(lambda: host.answers("m"))
