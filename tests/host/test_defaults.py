"""What the servers that we start leave open, leave behind and are told, with no setting."""

import json
from pathlib import Path

import psutil
import pytest

from support import python_model, wait_for, write_tree
from support.hosts import Host
from triton_runtime.host import processes

pytestmark = pytest.mark.slow


@pytest.fixture
def host(triton_env, scratch):
    with Host(triton_env, scratch) as found:
        yield found


def test_the_server_of_a_trial_opens_no_port(host):
    waiting = f"import os, time\nwhile not os.path.exists('{host.root}/go'): time.sleep(0.05)"
    imports = f"open('{host.root}/loading', 'w').close()\n{waiting}"
    write_tree(host.repository, python_model("m", "x", imports))
    started = host.start(host.prefix / "bin/triton-runtime", "check", "--load", host.repository)
    wait_for((host.root / "loading").exists)
    server = psutil.Process(started.server.pid)
    assert server.net_connections("inet") == []
    (home,) = {Path(one.laddr).parent for one in server.net_connections("unix") if one.laddr}
    assert home.stat().st_mode & 0o777 == 0o700
    (host.root / "go").touch()
    started.said("1 of 1 answered")


@pytest.mark.parametrize(("given", "order"), [("", "PCI_BUS_ID"), ("FASTEST_FIRST",) * 2])
def test_a_model_numbers_the_gpus_as_our_checks_do(host, given, order):
    host.add(python_model("m", f"x * (os.environ['CUDA_DEVICE_ORDER'] == {order!r})", "import os"))
    host.supervise(CUDA_DEVICE_ORDER=given)
    assert host.answers("m") == [1, 2]


def test_what_a_killed_server_unpacked_goes_at_the_next_start(triton_env, host, packed, tmp_path):
    files = python_model("m", "x")
    archive = json.dumps(str(packed("3.10")))
    files["m/config.pbtxt"] += (
        f'parameters {{ key: "EXECUTION_ENV_PATH" value {{ string_value: {archive} }} }}'
    )

    def serve(where):
        where.add(files)
        started = where.supervise()
        first = Path(started.stub("m").environ()["PATH"].partition(":")[0])
        assert first.match("/tmp/python_env_*/*/bin")
        return started, first.parents[1]

    killed, left = serve(host)
    tree = killed.tree()
    killed.end()
    wait_for(lambda: not any(map(processes.is_alive, tree)))
    assert left.exists()
    first, in_use = serve(host)
    assert not left.exists()
    with Host(triton_env, tmp_path) as other:
        second, _ = serve(other)
        assert in_use.exists()
        for started in (first, second):
            started.child.terminate()
            started.child.wait()
