"""A server that freezes, is half dead or will not stop. scripts/bench times the repairs."""

import http.client
import json
import resource
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from support import CHECKOUT, echo, python_model, wait_for, write_tree
from support.fronts import answer_on, ran, sleeper, tensors, wire
from support.hosts import alive
from triton_runtime.client.http import Client
from triton_runtime.host import kernel
from triton_runtime.host.invocation import Invocation
from triton_runtime.server.supervisor import pulse

pytestmark = pytest.mark.slow

EXPLICIT = {"TRITON_MODEL_CONTROL_MODE": "explicit"}
# A stop that waited for this would outlast the test.
PATIENT = "--exit-timeout-secs=600"


@contextmanager
def threads_frozen(server):
    command = (sys.executable, CHECKOUT / "tests/support/thread_freezer.py", str(server.pid))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as freezer:
        assert freezer.stdout.readline() == b"frozen\n"
        yield


@contextmanager
def stopped(server):
    server.suspend()
    yield


@contextmanager
def not_listening(server):
    listeners = (one for one in server.net_connections() if one.status == psutil.CONN_LISTEN)
    http_port = Invocation(server.cmdline()).number("--http-port", 0)
    own = next(one for one in listeners if one.laddr.port == http_port)
    with socket.socket(fileno=kernel.borrow(server.pid, own.fd)) as listener:
        listener.shutdown(socket.SHUT_RDWR)
    yield


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (stopped, "Triton is frozen"),
        (threads_frozen, "Triton's http has not answered"),
        (not_listening, "Triton no longer listens for http"),
    ],
)
def test_a_server_that_cannot_answer_is_restarted(host, harm, words):
    host.add(python_model("m", "x"))
    started = host.supervise()
    with harm(server := started.server):
        started.said(words)
        started.said("Triton is ready", 2)
    assert (host.answers("m"), alive([server])) == ([1, 2], [])
    assert host.status()["server"]["restarts"] == 1
    assert len(started.log.splitlines()) < 300


def test_a_server_that_is_silent_while_it_loads_is_left_alone(host):
    hold = write_tree(host.root, {"hold": ""}) / "hold"
    host.add(
        python_model("m", "x", f"import os, time\nwhile os.path.exists('{hold}'): time.sleep(1)")
    )
    started = host.supervise(**EXPLICIT)
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(host.client.load, "m", 120)
        started.said("loading: m")
        with threads_frozen(started.server):
            time.sleep(2 * pulse.SILENT_SECONDS)
        hold.unlink()
        loading.result()
    assert (host.answers("m"), "Restarting" in started.log) == ([1, 2], False)


def test_a_server_that_is_silent_and_at_work_is_left_alone(host, monkeypatch):
    for name, seconds in (("SILENT_SECONDS", 1), ("PAUSE_SECONDS", 0.1)):
        monkeypatch.setattr(pulse, name, seconds)
    port = host.ports[0]
    code = f"""
import select, socket, sys
listener = socket.create_server(("127.0.0.1", {port}), backlog=1000)
print(flush=True)
while not select.select([sys.stdin], [], [], 0)[0]: pass
select.select([], [], [])
"""
    flags = Invocation([f"--http-port={port}", "--http-address=127.0.0.1"])
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1) as spinner:
        try:
            spinner.stdout.readline()
            watched = pulse.Pulse(
                SimpleNamespace(
                    process=psutil.Process(spinner.pid),
                    invocation=flags,
                    endpoint=flags.endpoints[0],
                    client=Client("127.0.0.1", port, 0.2),
                    transcript=SimpleNamespace(loading={}, is_stopping=False),
                ),
                0,
            )
            time.sleep(4)
            assert (watched.is_silent, watched.fault) == (True, None)
            spinner.stdin.close()
            wait_for(lambda: watched.fault)
        finally:
            spinner.kill()


def test_a_pause_of_the_whole_service_is_no_fault(host):
    host.add(python_model("m", "x"))
    started = host.supervise()
    supervisor, *others = tree = started.tree()
    for process in others:
        process.suspend()
    time.sleep(2 * pulse.PAUSE_SECONDS)  # So that a probe is on its way.
    supervisor.suspend()
    time.sleep(pulse.SILENT_SECONDS + 3)
    supervisor.resume()
    time.sleep(0.5)
    for process in others:
        process.resume()
    time.sleep(2 * pulse.PAUSE_SECONDS)
    assert (host.answers("m"), alive(tree)) == ([1, 2], tree)


def test_a_frozen_stub_is_replaced_whatever_its_name(host):
    names = ("llama3:8b", "a+b", "c@d")
    host.add(*(python_model(name, "x") for name in (*names, "plain")))
    started = host.supervise("--load-model=*", **EXPLICIT)
    started.stub("plain").suspend()
    for name in names:
        started.stub(name).kill()
    for name in (*names, "plain"):
        started.said(f"{name} is loaded again")
        assert host.answers(name) == [1, 2]
    assert [model["repairs"] for model in host.status()["models"]] == [1] * 4


def test_a_hung_model_restarts_a_server_that_cannot_reload_it(host):
    host.add(sleeper("m"))
    started = host.supervise(TRITON_HANG_TIMEOUT=2, TRITON_ALLOW_METRICS=0)
    with ThreadPoolExecutor() as pool:
        stuck = [pool.submit(echo, host.client, "m", [1, 9999]) for _ in range(2)]
        started.said("m: it has answered nothing for 2 s, the TRITON_HANG_TIMEOUT. Restarting")
        assert all(call.exception() for call in stuck)
    started.said("Triton is ready", 2)
    assert (echo(host.client, "m", [1, 0]), host.status()["models"][0]["repairs"]) == ([1, 0], 1)


def test_a_model_that_no_longer_loads_does_not_keep_the_others_down(host):
    host.add(python_model("m", "x"), python_model("other", "x"))
    started = host.supervise()
    write_tree(host.repository, python_model("m", "x", "import absent"))
    started.server.kill()
    started.said("Triton is ready", 2)
    assert host.answers("other") == [1, 2]
    assert "absent" in host.status(1)["by_name"]["m"]["problem"]


@pytest.mark.parametrize("who", ["supervisor", "server"])
def test_a_stop_waits_for_requests_and_not_for_idle_clients(host, who):
    model = sleeper("m")
    model["m/1/model.py"] += "\n    def finalize(self):\n        print('finalized')\n"
    host.add(model)
    started = host.supervise(PATIENT)
    fresh, used, busy = (
        host.enter_context(socket.create_connection(("127.0.0.1", host.ports[0]))) for _ in range(3)
    )
    used.sendall(wire("/v2/models/m/infer", tensors(1, 0)))
    assert answer_on(used).status == 200
    busy.sendall(wire("/v2/models/m/infer", tensors(2, 3)))
    wait_for(lambda: 2 in ran(host))
    (started.process if who == "supervisor" else started.server).terminate()
    assert json.loads(answer_on(busy).body)["outputs"][0]["data"] == [2, 3]
    assert (started.child.wait(100), fresh.recv(1)) == (0, b"")
    assert "finalized" in started.log


def test_a_stop_does_not_wait_for_idle_clients_that_it_may_not_touch(host):
    """As in a container whose filter forbids pidfd_getfd."""
    host.add(python_model("m", "x"))
    program = (sys.executable, CHECKOUT / "tests/support/without_getfd.py")
    command = (*program, host.prefix / "bin/triton-serve", "--", PATIENT)
    started = host.start(*command, TRITON_SERVE_SUPERVISE=1)
    started.said("Triton is ready")
    idle = http.client.HTTPConnection("127.0.0.1", host.ports[0])
    idle.request("GET", "/v2")
    idle.getresponse().read()
    started.child.terminate()
    assert started.child.wait(100) == 0
    assert "unloading models" not in started.log
    idle.close()


def test_a_stop_does_not_wait_for_a_model_whose_stub_died_in_a_request(host):
    host.add(sleeper("m"))
    started = host.supervise("--load-model=m", PATIENT, **EXPLICIT)
    with ThreadPoolExecutor() as pool:
        pool.submit(echo, host.client, "m", [1, 9999])
        wait_for(lambda: ran(host))
        started.stub("m").kill()
    started.said("m is loaded again")
    started.child.terminate()
    assert started.child.wait(100) == 0


def test_the_watchdog_is_fed_and_the_descriptor_limit_is_raised(host):
    host.add(python_model("m", "x"))
    command = ("prlimit", "--nofile=1024:4000", host.prefix / "bin/triton-serve")
    systemd = host.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(str(address := host.root / "notify"))
    systemd.settimeout(60)
    own = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": 10**6}
    started = host.start(*command, TRITON_SERVE_SUPERVISE=1, **own)
    list(iter(lambda: systemd.recv(99), b"STATUS=serving"))
    assert [systemd.recv(99) for _ in range(3)] == [b"WATCHDOG=1"] * 3
    assert started.server.rlimit(resource.RLIMIT_NOFILE) == (4000, 4000)
    assert b"WATCHDOG" not in Path(f"/proc/{started.server.pid}/environ").read_bytes()
