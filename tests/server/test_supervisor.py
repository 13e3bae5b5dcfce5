"""The supervisor over the real server. scripts/bench times its repairs."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support import echo, python_model, wait_for, write_tree
from support.checking import ensemble, step
from support.fronts import Gateway, sleeper, tensors, wire
from support.hosts import alive

pytestmark = pytest.mark.slow

DAEMON = "import os; os.system('setsid sleep 99 >/dev/null 2>&1 &')"
# It tells the test that a request has arrived, and takes two seconds over it.
SLOW = (
    "slowly(x)",
    """
import os, pathlib, time
def slowly(x):
    (draft := pathlib.Path.home() / "draft").write_text(str(os.getpid()))
    draft.rename(draft.with_name("busy"))
    time.sleep(2)
    return x
""",
)
TENSORS = (
    'max_batch_size: 4 input { name: "INPUT0" data_type: TYPE_FP32 dims: -1 }'
    'output { name: "OUTPUT0" data_type: TYPE_FP32 dims: -1 }'
)


def last_line(started):
    assert started.child.wait(120) == 1
    assert started.log.count("\nerror: Triton") + started.log.count("\nerror: a stub") == 1
    return started.log.splitlines()[-1]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import absent", "bad failed to load: ModuleNotFoundError: No module named 'absent'."),
        ("import time; time.sleep(99)", "Triton is not ready after 8 s: bad is still loading."),
        ("import ctypes; ctypes.string_at(0)", "bad"),
    ],
)
def test_a_failed_start_ends_with_one_line_and_leaves_nothing(host, code, cause):
    host.add(python_model("bad", "x", f"{DAEMON}\n{code}"), python_model("good", "x"))
    seconds = 8 if "sleep" in code else 100
    started = host.launch(TRITON_SERVE_SUPERVISE=1, TRITON_SERVE_READY_TIMEOUT=seconds)
    started.said("ModelInstanceInitialize: bad")
    regions = started.regions()
    assert cause in last_line(started)
    assert "good" not in last_line(started)
    assert [region for region in regions if region.exists()] == []
    ours = [
        p
        for p in psutil.process_iter(["environ"])
        if (p.info["environ"] or {}).get("HOME") == str(host.root)
    ]
    assert ours == []


def test_the_cause_is_found_in_a_log_file(host):
    host.add(python_model("m", "x", "1 / 0"))
    (host.root / "log").write_text("failed to load 'earlier' version 1: cause\n")
    started = host.launch(f"--log-file={host.root}/log", TRITON_SERVE_SUPERVISE=1)
    assert "m failed to load: ZeroDivisionError" in last_line(started)


def test_a_failure_that_is_no_models_is_named_too(host):
    host.add(python_model("m", "x"))
    assert "--nonsense" in last_line(host.launch("--nonsense", TRITON_SERVE_SUPERVISE=1))
    host.serve()
    second = host.launch(TRITON_SERVE_SUPERVISE=1, TRITON_SERVE_RUN_PREFLIGHT=0)
    assert "failed to start GRPC" in last_line(second)


@pytest.mark.parametrize("mode", ["none", "poll"])
def test_a_dead_stub_restarts_the_server_with_a_growing_pause(host, mode):
    host.add(python_model("m", "x"))
    started = host.supervise(TRITON_MODEL_CONTROL_MODE=mode)
    for count, pause in enumerate((0, 1), 2):
        server, regions = started.server, started.regions()
        started.stub("m").kill()
        started.said(f"m: 1 of its 1 stub processes died. Restarting Triton in {pause} s")
        started.said("Triton is ready", count)
        assert (host.answers("m"), alive([server])) == ([1, 2], [])
        assert [region for region in regions if region.exists()] == []


@pytest.mark.parametrize("allow_http", [True, False])
def test_explicit_mode_reloads_only_the_dead_model_with_the_key(host, allow_http):
    host.variables |= {"TRITON_MODEL_CONTROL_MODE": "explicit", "TRITON_ALLOW_HTTP": allow_http}
    host.variables["TRITON_ADMIN_KEY_FILE"] = host.root / "key"
    pipeline = ensemble("e", TENSORS, step("m", {"INPUT0": "INPUT0"}, {"OUTPUT0": "OUTPUT0"}))
    host.add(python_model("m", "x"), python_model("other", "x"), pipeline)
    started = host.supervise("--load-model=e", "--load-model=other")
    untouched = [started.server, started.stub("other")]
    started.stub("m").kill()
    started.said("m is loaded again")
    assert alive(untouched) == untouched
    assert {model["health"] for model in host.status()["models"]} == {"ready"}


def test_a_stub_that_dies_in_a_request_is_repaired_though_it_never_unloads(host):
    model = python_model("m", *SLOW)
    host.add(model | {"m/config.pbtxt": model["m/config.pbtxt"].replace("count: 1", "count: 2")})
    started = host.supervise("--load-model=m", TRITON_MODEL_CONTROL_MODE="explicit")
    server, stubs = started.server, started.server.children()
    with ThreadPoolExecutor() as pool:
        lost = pool.submit(host.answers, "m")
        wait_for((host.root / "busy").exists)
        psutil.Process(int((host.root / "busy").read_text())).kill()
        assert lost.result() is None
    started.said("m is loaded again")
    assert (host.answers("m"), alive([server, *stubs])) == ([1, 2], [server])
    host.status()


def test_a_reload_that_fails_is_tried_again(host):
    host.add(python_model("m", "x"))
    started = host.supervise("--load-model=m", TRITON_MODEL_CONTROL_MODE="explicit")
    write_tree(host.repository, python_model("m", "x", "import absent"))
    started.stub("m").kill()
    started.said("m is not back yet")
    assert "absent" in host.status(1)["by_name"]["m"]["problem"]
    write_tree(host.repository, python_model("m", "x + 1"))
    started.said("m is loaded again")
    assert host.answers("m") == [2, 3]


def test_loads_and_unloads_are_no_deaths_and_a_crash_brings_back_what_was_loaded(host):
    host.add(*(python_model(name, "x") for name in ("kept", "dropped")))
    started = host.supervise(TRITON_MODEL_CONTROL_MODE="explicit")
    for name in ("dropped", "kept"):
        host.client.load(name, 30)
    host.client.unload("dropped")
    for number in range(3):
        write_tree(host.repository, python_model("kept", f"x + {number}"))
        host.client.load("kept", 30)
    started.said("successfully unloaded 'dropped'")
    assert "died" not in started.log
    started.server.kill()
    started.said("Triton was ended by signal 9")
    started.said("kept is loaded again")
    assert (host.answers("kept"), host.answers("dropped")) == ([3, 4], None)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_stop_drains_tells_systemd_and_leaves_nothing(host, number):
    host.add(python_model("m", SLOW[0], SLOW[1] + DAEMON))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, ThreadPoolExecutor() as pool:
        systemd.bind(f"\0{host.root}")
        systemd.settimeout(60)
        started = host.launch(TRITON_SERVE_SUPERVISE=1, NOTIFY_SOCKET=f"@{host.root}")
        assert systemd.recv(99) == b"READY=1"
        answer = pool.submit(echo, host.client, "m")
        wait_for((host.root / "busy").exists)
        tree, regions = started.tree(), started.regions()
        started.child.send_signal(number)
        assert (answer.result(), started.child.wait(60)) == ([1, 2], 0)
        assert [systemd.recv(99) for _ in range(2)] == [b"STATUS=serving", b"STOPPING=1"]
    assert (len(tree), len(regions)) == (4, 1)
    assert (alive(tree), regions[0].exists()) == ([], False)


def test_a_stop_drains_a_server_that_answers_before_it_is_seen_to_be_ready(host):
    host.add(python_model("m", *SLOW))
    started = host.serve(TRITON_SERVE_SUPERVISE=1, TRITON_SERVE_READY_INTERVAL=300)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(echo, host.client, "m")
        wait_for((host.root / "busy").exists)
        started.child.terminate()
        assert (answer.result(), started.child.wait(60)) == ([1, 2], 0)
    assert "Triton is ready" not in started.log


def test_a_stop_during_a_hung_start_does_not_wait(host):
    host.add(python_model("m", "x", "import time; time.sleep(999)"))
    started = host.launch(TRITON_SERVE_SUPERVISE=1)
    started.said("ModelInstanceInitialize")
    tree = started.tree()
    started.child.terminate()
    assert (started.child.wait(60), alive(tree)) == (0, [])


def test_a_server_that_someone_stopped_stays_stopped(host):
    host.add(python_model("m", "x"))
    started = host.supervise()
    started.server.terminate()
    assert started.child.wait(60) == 0


def test_after_sigkill_the_next_start_sweeps_only_what_was_ours(host, scratch):
    host.add(python_model("m", "x", DAEMON))
    neighbour = host.enter_context(type(host)(host.prefix, write_tree(scratch / "other", {})))
    neighbour.add(python_model("m", "x"))
    living = neighbour.supervise()
    spared = living.tree(), living.regions()

    killed = host.supervise()
    tree, (region,) = killed.tree(), killed.regions()
    doomed = [killed.process, killed.server, killed.stub("m")]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in doomed:
            process.send_signal(number)
    wait_for(lambda: not alive(doomed))
    assert (len(alive(tree)), region.exists()) == (1, True)

    host.supervise()
    assert (alive(tree), region.exists()) == ([], False)
    assert (alive(spared[0]), spared[1][0].exists()) == (spared[0], True)


def test_waiting_returns_with_the_server_ready_in_the_background(host):
    host.add(python_model("m", "x"))
    started = host.launch(TRITON_SERVE_WAIT_FOR_READY="true")
    assert started.child.wait(60) == 0
    server = psutil.Process(host.status()["server"]["pid"])
    host.callback(wait_for, lambda: not alive([server]))
    host.callback(server.terminate)
    assert f"as pid {server.pid}" in started.log
    assert host.answers("m") == [1, 2]


def test_waiting_in_vain_stops_the_server(host):
    host.add(python_model("m", "x"))
    url = host.client.url("/v2/models/absent/ready")
    waiting = {"TRITON_SERVE_WAIT_FOR_READY": 1, "TRITON_SERVE_READY_URL": url}
    result = host.run("triton-serve", status=1, TRITON_SERVE_READY_TIMEOUT=8, **waiting)
    assert f"not ready after 8 s, and was stopped: {url} does not say so" in result.stderr
    assert not host.client.is_ready()
    host.run("triton-serve", "--", "--nonsense", status=1, **waiting)


def test_as_it_comes_it_supervises_and_status_sees_a_hang_and_a_failed_update(host):
    host.add(sleeper("m"))
    variables = {"TRITON_HANG_TIMEOUT": 2, "TRITON_MODEL_CONTROL_MODE": "explicit"}
    started = host.launch("--load-model=m", **variables)
    started.said("Triton is ready")
    gateway = Gateway(host, started, host.ports[0])
    stuck = [gateway.connect(wire("/v2/models/m/infer", tensors(1, 3600))) for _ in range(3)]
    wait_for(lambda: "hung" in host.run("triton-runtime", "status", status=None).stdout)
    started.said("m is loaded again")
    for connection in stuck:
        connection.close()
    (host.repository / "m/1/model.py").write_text("raise OSError('a broken update')")
    assert gateway.ask("/v2/repository/models/m/load", {}).status == 400
    wait_for(lambda: "a broken update" in str(host.status()["by_name"]["m"]["problem"]))


@pytest.mark.parametrize("supervises", [True, False])
def test_waiting_for_readiness_returns_with_or_without_a_supervisor(host, supervises):
    host.add(python_model("m", "x"))
    variables = {} if supervises else {"TRITON_SERVE_SUPERVISE": "false"}
    started = host.launch(TRITON_SERVE_WAIT_FOR_READY=1, **variables)
    host.callback(host.preflight, TRITON_TERM_GRACE=30)
    assert (started.child.wait(60), host.answers("m")) == (0, [1, 2])
    server = host.status()["server"]
    assert f"as pid {server['supervisor_pid'] or server['pid']}" in started.log
    assert bool(server["supervisor_pid"]) == supervises
