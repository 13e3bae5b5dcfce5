"""Preflight against real listeners and process trees. tests/cli has its exit codes."""

import json
import shutil
import socket
import sys

import pytest

from support import CHECKOUT, python_model, run, wait_for
from support.hosts import ISOLATED, alive

pytestmark = pytest.mark.slow

LISTEN = "import socket, sys, time; s = socket.create_server(('127.0.0.1', int(sys.argv[1]))); print('up', flush=True); time.sleep(99)"  # noqa: E501
STUBBORN_CHILD = """
import subprocess
subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 99"], close_fds=False, start_new_session=True)
"""

IN_OWN_NETWORK = """
import json, os, socket, subprocess, sys
verdicts = []
for address, is_dual, host in json.loads(sys.argv[2]):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.create_server((address, 8000), family=family, dualstack_ipv6=is_dual):
        variables = os.environ | {"TRITON_HOST": host, "TRITON_HTTP_PORT": "8000"}
        verdicts.append(subprocess.run([sys.argv[1]], env=variables).returncode)
print(json.dumps(verdicts))
"""
CLASHES = [
    ("127.0.0.1", False, "127.0.0.1", 2),
    ("127.0.0.1", False, "localhost", 2),
    ("127.0.0.2", False, "127.0.0.1", 0),
    ("127.0.0.2", False, "0.0.0.0", 2),
    ("0.0.0.0", False, "127.0.0.1", 2),
    ("0.0.0.0", False, "::1", 0),
    ("::1", False, "::1", 2),
    ("::1", False, "[::]", 2),
    ("::1", False, "127.0.0.1", 0),
    ("::", False, "::1", 2),
    ("::", False, "127.0.0.1", 0),
    ("::", True, "127.0.0.1", 2),
    ("::ffff:127.0.0.1", True, "127.0.0.1", 2),
    ("127.0.0.1", False, "::", 2),
]


def test_a_listener_is_in_the_way_only_where_the_addresses_meet(host):
    cases = json.dumps([case[:3] for case in CLASHES])
    script = (sys.executable, "-c", IN_OWN_NETWORK, host.prefix / "bin/triton-preflight", cases)
    verdicts = run(*ISOLATED, *script, env=host.environment(TRITON_SKIP_STUB_CHECK=1)).stdout
    assert [
        (*case[:3], code) for case, code in zip(CLASHES, json.loads(verdicts), strict=True)
    ] == CLASHES


@pytest.mark.parametrize("disguise", ["argument", "own name", "script"])
def test_a_process_that_only_mentions_tritonserver_is_left_alone(host, disguise):
    script = host.root / "tritonserver"
    script.write_text(f"#!{sys.executable}\n{LISTEN}")
    script.chmod(0o755)
    port = str(host.ports[0])
    other = host.start(
        *{
            "argument": (sys.executable, "-c", LISTEN, port, "tritonserver.log"),
            "own name": (
                "bash",
                "-c",
                'exec -a tritonserver "$@"',
                "-",
                sys.executable,
                "-c",
                LISTEN,
                port,
            ),
            "script": (script, port),
        }[disguise],
        PYTHONHOME=sys.base_prefix,
    )
    other.said("up")
    assert "which is not Triton" in host.preflight(2)["error"]
    assert other.child.poll() is None
    assert host.preflight(TRITON_OWNER_REGEX="tritonserver")["pids"] == [other.pid]
    assert other.child.poll() == -15


def test_a_socket_that_does_not_listen_is_reported(host):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", host.ports[1]))
        assert "does not listen" in host.preflight(4)["error"]


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "localhost"])
def test_the_whole_tree_goes_though_it_shares_the_sockets_and_ignores_sigterm(host, address):
    host.variables |= {"TRITON_HOST": address, "TRITON_MODEL_CONTROL_MODE": "explicit"}
    host.add(python_model("m", "x", STUBBORN_CHILD))
    old = host.serve("--disable-auto-complete-config")
    type(host.client)(address, host.ports[0]).load("m", 30)
    tree, regions = old.tree(), old.regions()
    assert len(tree) >= 3
    assert host.preflight(TRITON_TERM_GRACE=0.3)["pids"] == [old.pid]
    assert alive(tree) == []
    for region in regions:
        region.unlink(missing_ok=True)


def test_a_server_whose_file_was_replaced_is_still_triton(host):
    real = (host.prefix / "bin/tritonserver").resolve()
    copy = shutil.copytree(real.parents[1], host.root / "copy", symlinks=True) / "bin/tritonserver"
    host.add(python_model("m", "x"))
    old = host.serve(TRITON_SERVER_BIN=copy)
    assert old.process.exe() == str(copy)
    copy.parent.chmod(0o755)
    copy.unlink()
    assert host.preflight(TRITON_TERM_GRACE=30)["pids"] == [old.pid]
    assert old.child.wait(5) == 0


def test_a_supervisor_is_stopped_before_its_server(host):
    host.add(python_model("m", "x"))
    old = host.supervise()
    tree, regions, server = old.tree(), old.regions(), old.server
    assert host.preflight(TRITON_TERM_GRACE=0)["pids"] == sorted([old.pid, server.pid])
    assert alive(tree) == []
    assert "Restarting" not in old.log
    assert [region for region in regions if region.exists()] == []


def test_a_new_start_takes_over_only_once_its_repository_has_passed(host):
    host.add(python_model("m", "x"))
    old = host.serve()
    (host.repository / "m/1/model.py").write_text("class (")
    host.run("triton-serve", status=1)
    assert host.answers("m") == [1, 2]
    host.add(python_model("m", "x + 1"))
    host.serve(TRITON_TERM_GRACE=30)
    assert (old.child.poll(), host.answers("m")) == (0, [2, 3])


def test_of_two_starts_at_once_one_serves(host):
    host.add(python_model("m", "x", "import time; time.sleep(2)"))
    starts = [host.launch(), host.launch()]
    wait_for(lambda: any(start.child.poll() is not None for start in starts))
    (ended,) = (start for start in starts if start.child.poll() is not None)
    assert "has held the lock" in ended.log
    wait_for(lambda: host.answers("m"))


REUSE = """
import pathlib, subprocess, time, psutil
from triton_runtime.host import processes
first = subprocess.Popen(["sleep", "9"])
remembered = psutil.Process(first.pid)
first.kill(), first.wait(), time.sleep(0.05)
pathlib.Path("/proc/sys/kernel/ns_last_pid").write_text(str(first.pid - 1))
second = subprocess.Popen(["sleep", "9"])
processes.stop([remembered], 0.1)
print(second.pid == first.pid, second.poll())
"""


def test_a_reused_pid_gets_no_signal():
    own_pids = ("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc")
    assert (
        run(*own_pids, sys.executable, "-c", REUSE, cwd=CHECKOUT / "python").stdout == "True None\n"
    )
