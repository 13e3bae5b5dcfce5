"""Killing the parts of a director, and wearing it in."""

import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import python_model, wait_for
from support.hosts import alive
from triton_runtime.host import processes

pytestmark = pytest.mark.slow

PROFILES = {"p": {"a": ["own", "shared"], "b": ["other", "shared"]}, "q": {"a": ["dropped"]}}
MODELS = [python_model(name, "x") for name in ("own", "other", "shared", "dropped")]
BACK_SECONDS = 30


def test_a_killed_instance_harms_no_other_and_gets_its_models_back(director):
    # Or a quick repair could be over before anyone has looked.
    hold = director.root / "hold"
    waiting = f"import os, time\nwhile os.path.exists({str(hold)!r}): time.sleep(0.05)"
    director.describe({"a": [], "b": []}, PROFILES, *MODELS, python_model("own", "x", waiting)).up()
    for action, profile in (("load", "p"), ("load", "q"), ("unload", "q")):
        director.change(action, profile)
    victims = (
        lambda: [director.triton("a")],
        lambda: [director.part("a"), director.triton("a")],
        lambda: [next(stub for stub in director.stubs() if "/own/" in stub.cmdline()[1])],
    )
    with director.under_load("other") as answers:
        for chosen in victims:
            old = [stub for stub in director.stubs() if "/own/" in stub.cmdline()[1]]
            hold.touch()
            processes.kill(chosen())
            wait_for(lambda: not director.client.is_ready(), BACK_SECONDS)
            assert director.answers("shared") == [1, 2]
            assert director.ask("/v2/models/own/infer", {})[0] == 503
            hold.unlink()
            wait_for(lambda: director.answers("own") and director.client.is_ready(), BACK_SECONDS)
            assert (director.loaded()["a"], alive(old)) == (["own", "shared"], [])
    assert answers == {1}
    assert "a: Triton was ended by signal 9" in director.running.log
    assert "successfully loaded 'own'" in (director.root / "logs/a.log").read_text()


def test_a_restarted_router_or_director_finds_what_is_loaded(director):
    director.describe({"a": [], "b": []}, PROFILES, *MODELS).up()
    director.change("load", "p")
    director.direct("b").load("dropped", 60)  # Behind the router's back.
    stubs = set(director.stubs())
    processes.kill([director.part(director.file)])
    wait_for(director.client.is_ready, BACK_SECONDS)
    assert director.answers("own") == director.answers("dropped") == [1, 2]
    assert set(director.stubs()) == stubs
    assert director.ask("/v2/repository/models/own/unload", {})[0] == 409
    assert "already running" in director.command("run", director.file, status=1).stderr

    tree, regions = director.running.tree(), director.running.regions()
    director.running.child.terminate()
    assert (director.running.child.wait(60), alive(tree), list(filter(Path.exists, regions))) == (
        0,
        [],
        [],
    )
    director.up()
    wait_for(director.client.is_ready, BACK_SECONDS)
    assert director.loaded() == {"a": ["own", "shared"], "b": ["other", "shared"]}


def test_an_unload_waits_for_requests_and_ends_a_model_that_will_not(director):
    slow = python_model("slow", "x + (open('started', 'w'), time.sleep(2), 0)[2]", "import time")
    slow["slow/1/model.py"] = slow["slow/1/model.py"].replace(
        "'started'", repr(f"{director.root}/started")
    )
    stuck = python_model("stuck", "x", "import time")
    stuck["stuck/1/model.py"] += "\n    def finalize(self):\n        time.sleep(999)\n"
    director.describe({"a": []}, {"p": {"a": ["stuck", "slow"]}}, slow, stuck).up().change(
        "load", "p"
    )
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(director.answers, "slow")
        wait_for((director.root / "started").exists)
        director.change("unload", "p")
    assert (answer.result(), director.stubs()) == ([1, 2], [])


def test_a_taken_port_starts_nothing_and_its_owner_is_left_alone(director):
    director.describe({"a": [], "b": []}, {})
    with socket.create_server(("127.0.0.1", port := director.instance_ports["b"] + 1)):
        said = director.command("run", director.file, status=1).stderr
    assert "director.toml:8: instances.b.port: python" in said
    assert f"has port {port}" in said
    assert not (director.root / "logs").exists()


def test_two_hundred_cycles_leak_nothing(director):
    instances = {f"i{number}": [] for number in range(5)}
    director.describe(instances, {name: {name: ["own"]} for name in instances}, MODELS[0]).up()

    def cycle(count):
        def repeat(name):
            for _ in range(count):
                director.change("load", name)
                director.change("unload", name)

        with ThreadPoolExecutor(len(instances)) as pool:
            list(pool.map(repeat, instances))
        return director.running.tree()

    def usage(tree):
        return [(p.num_fds(), p.num_threads(), p.memory_info().rss >> 20) for p in tree]

    tree = cycle(3)
    before, regions = usage(tree), set(director.running.regions())
    assert set(cycle(40)) == set(tree)
    assert set(director.running.regions()) == regions
    # A look at an instance holds a thread and a socket for a moment. A leak would add 40 or 200.
    growth = [
        tuple(b - a for a, b in zip(*pair, strict=True))
        for pair in zip(before, usage(tree), strict=True)
    ]
    assert all(figure <= 12 for row in growth for figure in row), growth
