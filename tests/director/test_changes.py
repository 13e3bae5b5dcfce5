"""Loading and unloading: profiles, placement, keys and demand."""

import json
import os
import pty
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support import echo, python_model, run, snapshot, vector_config, wait_for, write_tree
from support.directors import ensemble, plain
from support.gpus import driver
from support.hosts import ISOLATED, alive
from support.llms import llm

pytestmark = pytest.mark.slow

TWO = {"a": [], "b": []}
CARDS = [
    f'{{"GPU-{n}", "NVIDIA L4", 24000, {free}, 34, 0, 0, 0}}'
    for n, free in enumerate((23000, 22000))
]


def test_profiles_share_models_and_an_unload_leaves_no_process(director):
    profiles = {"one": {"a": ["whole", "talker"], "b": ["own"]}, "two": {"a": ["step"]}}
    director.describe(
        TWO, profiles, *plain("step", "own"), ensemble("whole", "step"), llm("talker")
    ).up()
    before, events = snapshot(director.repository), director.client.events("/director/events", None)
    assert next(events)["loaded_profiles"] == []
    loading = director.command("load", "one", TRITON_MODEL_REPO=director.repository)
    assert (loading.stdout, "step on a: loading" in loading.stderr) == ("one is loaded\n", True)
    assert director.answers("whole") == director.answers("own") == [1, 2]
    seen = []
    for event in events:
        seen.append((event["event"], event.get("model"), event.get("state")))
        if (event["event"], event.get("action")) == ("done", "load"):
            break
    assert seen.index(("model", "own", "loading")) < seen.index(("model", "own", "ready"))
    assert ("memory", None, None) in seen

    director.command("load", "two")
    engine = psutil.Process(director.notes("pid")[0])
    workers = [engine, *engine.children()]
    ending = json.loads(director.command("unload", "one", "--json").stdout)
    states = {entry["model"]: entry["state"] for entry in ending["models"]}
    assert states == {"step": "kept", **dict.fromkeys(("whole", "talker", "own"), "unloaded")}
    assert (director.loaded(), len(director.stubs()), alive(workers)) == (
        {"a": ["step"], "b": []},
        1,
        [],
    )

    # A profile is read again for each load, and what it no longer names goes.
    director.file.write_text(director.file.read_text().replace('a = ["step"]', 'b = ["own"]'))
    director.command("load", "two")
    assert director.loaded() == {"a": [], "b": ["own"]}
    for _ in range(2):
        director.command("unload", "two")
    assert director.stubs() == []
    assert snapshot(director.repository).keys() <= {
        *before,
        *director.repository.rglob("__pycache__/**/*"),
        *director.repository.rglob("__pycache__"),
    }
    said = director.command(
        "load", "one", status=1, TRITON_MODEL_REPO=director.root / "logs"
    ).stderr
    assert "it has no model 'own'" in said
    director.running.child.terminate()
    assert director.running.child.wait(20) == 0  # With the event stream still open.


def test_a_failed_load_leaves_no_process_and_names_the_cause(director):
    faults = {
        "raises": ("raise ValueError('no such weights')", "ValueError: no such weights"),
        "exits": ("import os; os._exit(1)", "exits did not load on b"),
        "hangs": ("import time; time.sleep(999)", "Raise load_seconds"),
    }
    profiles = {name: {"a": ["old", "new"], "b": ["new", name]} for name in (*faults, "empty")}
    broken = [python_model(name, "x", code) for name, (code, _) in faults.items()]
    empty = {"empty/config.pbtxt": vector_config("python"), "empty/1": None}
    profiles["base"] = {"a": ["old"]}
    director.describe(TWO, profiles, *plain("old", "new"), *broken, empty, load_seconds=10).up()
    director.command("load", "base")
    (stub,) = director.stubs()
    for name, (_, cause) in {**faults, "empty": ("", "model.py")}.items():
        assert cause in director.command("load", name, status=1).stderr
        wait_for(director.client.is_ready)
        assert director.loaded() == {"a": ["new", "old"], "b": ["new"]}
        director.command("unload", name)
        assert (director.loaded(), director.stubs()) == ({"a": ["old"], "b": []}, [stub])
    assert director.client.call("/director/status")["loaded_profiles"] == ["base"]


def test_an_instance_can_have_a_mig_slice_and_only_its_memory(director):
    driver(director, '{"GPU-0", "NVIDIA H100", 80000, 79000, 34, 0, 0, 0, 0, &slice}')
    file = director.command("init", director.root / "new").stdout.strip()
    assert '[instances.gpu0-0]\ngpus = ["MIG-5111ce"]' in Path(file).read_text()
    director.describe({"part": ["MIG-5111ce"]}, {"big": {"part": ["m"]}}, llm("m")).up()
    assert director.triton("part").environ()["CUDA_VISIBLE_DEVICES"] == "MIG-5111ce"
    said = director.command("load", "big", status=1).stderr
    assert re.search(
        r"GPU MIG-5111ce has 1000\S* MiB free, which is too little for m 8.8 GiB", said
    )


def test_placement_is_checked_before_anything_loads(director):
    driver(director, *CARDS)
    heavy = {"heavy/config.pbtxt": vector_config("python").replace("KIND_CPU", "KIND_MODEL")}
    models = [
        *(llm("wide", tensor_parallel_size=2), llm("first"), llm("second")),
        *(python_model("heavy", "x") | heavy, *plain("small", "huge")),
    ]
    refusals = {
        "narrow": (
            {"gpu0": ["small", "wide"]},
            "wide needs 2 GPUs for its tensor_parallel_size, and gpu0 has 1",
        ),
        "heavy": (
            {"gpu1": ["heavy"]},
            "GPU 1 has 21.5 GiB free, which is too little for heavy 22.0 GiB",
        ),
        "huge": ({"gpu1": ["huge"]}, "the host has"),
        "pair": ({"gpu0": ["first", "second"]}, "first 21.1 GiB, second 21.1 GiB"),
    }
    profiles = {name: placement for name, (placement, _) in refusals.items()}
    profiles |= {"small": {"gpu1": ["small"]}, "wide": {"both": ["wide"]}}
    director.describe({"gpu0": [0], "gpu1": [1], "both": [0, 1]}, profiles, *models).up()
    for name, size in (("heavy", 22 << 30), ("huge", 1 << 41)):
        with (director.repository / name / "1/weights").open("wb") as file:
            file.truncate(size)
    assert [director.triton(n).environ()["CUDA_VISIBLE_DEVICES"] for n in ("gpu1", "both")] == [
        "1",
        "0,1",
    ]
    for name, (_, cause) in refusals.items():
        said = director.command("load", name, status=1).stderr
        assert (cause in said, "loading" in said) == (True, False), said
    assert "GPU 1 [##" in director.command("load", "heavy", "--skip-memory-check").stderr
    said = director.command("load", "wide", status=1).stderr
    assert "both shares a GPU with gpu1, which has heavy for profile heavy" in said
    director.command("unload", "heavy")

    ours, terminal = pty.openpty()
    arguments = [director.prefix / "bin/triton-runtime", "director", "load", "wide"]
    shown = b""
    with subprocess.Popen(arguments, env=director.environment(TERM="xterm"), stderr=terminal):
        os.close(terminal)
        with suppress(OSError):
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    for part in (b"\x1b[", b"wide on both: ready", b"2000 of 24000 MiB used"):
        assert part in shown, shown
    assert "gpu1 shares a GPU with both" in director.command("load", "small", status=1).stderr


def test_models_load_on_demand_and_leave_when_idle(director):
    profiles = {"p": {"b": ["asked"]}, "kept": {"a": ["kept"]}}
    models = (*plain("asked", "kept"), llm("talker"))
    director.describe(TWO, profiles, *models, load_on_demand=True, idle_seconds=3).up()
    director.command("load", "kept")
    assert director.ask("/v2/models/asked/ready")[0] == 404
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: echo(director.client, "asked", [n])[0], range(8))) == list(
            range(8)
        )
    assert director.loaded() == {"a": ["kept"], "b": ["asked"]}
    assert director.running.log.count("loaded on-demand asked") == 1
    # It streams for longer than the idle time.
    answer = director.openai().completions.create(model="talker", prompt="a", max_tokens=250)
    assert answer.usage.completion_tokens == 250
    wait_for(lambda: director.loaded() == {"a": ["kept"], "b": []})
    assert director.answers("asked") == [1, 2]


def test_concurrent_changes_end_in_a_state_that_the_status_describes(director):
    profiles = {"p": {"a": ["x", "y"]}, "q": {"a": ["y"], "b": ["x"]}, "r": {"b": ["x", "y"]}}
    director.describe(TWO, profiles, *plain("x", "y")).up()
    chance = random.Random(7)
    for _ in range(2):
        changes = [(chance.choice(("load", "unload")), chance.choice("pqr")) for _ in range(10)]
        with ThreadPoolExecutor(10) as pool:
            assert {end["event"] for end in pool.map(lambda c: director.change(*c), changes)} == {
                "done"
            }
        status = director.client.call("/director/status")
        expected = {
            name: sorted({m for p in status["loaded_profiles"] for m in profiles[p].get(name, ())})
            for name in TWO
        }
        assert (status["healthy"], director.loaded()) == (True, expected)
        assert len(director.stubs()) == sum(map(len, expected.values()))


def test_off_loopback_control_needs_the_key_and_instances_stay_private(director):
    director.describe({"a": []}, {"p": {"a": ["m"]}}, *plain("m"), host="0.0.0.0")
    write_tree(director.root, {"config/triton-defaults.env": "TRITON_OPENAI_API_KEY=for-users\r\n"})
    director.up(*ISOLATED, TRITON_HOST="0.0.0.0")
    server = director.running.server
    inside = ("nsenter", "--preserve-credentials", f"--target={server.pid}", "--net")
    inside += ("--user",) * bool(os.geteuid())
    asking = f"import psutil; print(psutil.Process({server.pid}).net_connections())"
    listed = run(*inside, sys.executable, "-c", asking).stdout
    assert set(re.findall(r"laddr=addr\(ip='(?:::ffff:)?(.*?)'", listed)) == {"127.0.0.1"}

    def status(route, *flags):
        curl = ("curl", "-so/dev/null", "-w%{http_code}", "--noproxy", "*", *flags)
        return int(run(*inside, *curl, director.client.url(route)).stdout)

    key_file = director.root / "state/admin.key"
    assert key_file.stat().st_mode & 0o077 == 0
    for route in (
        "/director/profiles/p/load",
        "/v2/repository/models/m/unload",
        "/v2/repository/index",
    ):
        assert status(route, "-d{}") == status(route, "-d{}", "-Hadmin-key: for-users") == 403
    assert "TRITON_ADMIN_KEY" in director.command("load", "p", status=1, under=inside).stderr
    director.command("load", "p", under=inside, TRITON_ADMIN_KEY_FILE=key_file)
    upload = ('-d{"parameters": {"config": "{}"}}', f"-Hadmin-key: {key_file.read_text().strip()}")
    assert status("/v2/repository/models/m/load", *upload) == 403
    assert (status("/v2/health/ready"), status("/v2/models/m"), status("/v1/models")) == (
        200,
        401,
        401,
    )
    assert status("/v2/models/m", "-HAuthorization: Bearer for-users") == 200
