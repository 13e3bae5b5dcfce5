"""A server keeps its own release's models and backends, whatever is installed while it runs."""

import json
import shutil

import psutil
import pytest

from support import python_code, python_model, run, vector_config, wait_for, write_tree
from support.bare_host import BareHost
from support.bundles import Maker, add_to_store
from support.directors import Director
from support.hosts import Host
from support.running import Runner
from support.samples import model
from triton_dev.ports import reserve_ports
from triton_runtime.host import processes
from triton_runtime.host.releases import is_held

pytestmark = pytest.mark.slow

# One has its factor in its own code, and the other in its backend's.
MODELS = ("own", "backed")


@pytest.fixture(scope="module")
def releases(triton_env, tmp_path_factory):
    """Store paths, by the factor that their models multiply with."""

    def release(factor):
        files = {f"bin/{path.name}": path for path in (triton_env / "bin").iterdir()}
        files |= {name: triton_env / name for name in ("libexec", "backends/python")}
        files["backends/scale/model.py"] = python_code(f"x * {factor}")
        models = python_model("own", f"x * {factor}") | python_model(f"only_{factor}", "x")
        models |= {"backed/config.pbtxt.template": vector_config("scale"), "backed/1": None}
        files |= {f"share/models/{name}": content for name, content in models.items()}
        return add_to_store(tmp_path_factory.mktemp("release") / "release", files)

    return {factor: release(factor) for factor in (2, 3)}


def install(host, release):
    host.prefix = host.root / "profile"
    run("ln", "-sfn", release, host.prefix)


def update_and_run_another(host, release):
    install(host, release)
    port = reserve_ports(1)[0]
    other = host.start(host.prefix / "bin/triton-runtime", "run", TRITON_HTTP_PORT=port)
    other.said("Ctrl-C stops it")
    other.child.terminate()
    other.child.wait()


def factors_after_a_kill(host, started):
    named = {process: processes.seen(process.cmdline, []) for process in started.tree()}
    stubs = [one for one, line in named.items() if line and line[0].endswith("backend_stub")]
    assert stubs
    processes.kill(stubs)
    wait_for(lambda: not any(map(processes.is_alive, stubs)))
    return [wait_for(lambda name=name: host.answers(name))[0] for name in MODELS]


def snapshots(host):
    return list(host.root.glob(".cache/triton-runtime/.assembled/servers/*"))


def test_run(releases, scratch):
    with Runner(None, scratch) as host:
        install(host, releases[2])
        started = host.up()
        update_and_run_another(host, releases[3])
        assert factors_after_a_kill(host, started) == [2, 2]
        assert (is_held(releases[2]), is_held(releases[3])) == (True, False)
        started.child.terminate()
        started.child.wait()
        assert snapshots(host) == []


@pytest.mark.parametrize("mode", ["none", "explicit"])
def test_triton_serve(releases, scratch, mode):
    with Host(None, scratch) as host:
        install(host, releases[2])
        del host.variables["TRITON_MODEL_REPOSITORY"]
        host.variables["TRITON_MODEL_CONTROL_MODE"] = mode
        # As Flox's hook does.
        backends = host.run("triton-setup-backends").stdout.strip()
        host.add()
        flags = ["--load-model=*"] if mode == "explicit" else []
        started = host.supervise(*flags, TRITON_BACKEND_DIR=backends)
        update_and_run_another(host, releases[3])
        assert factors_after_a_kill(host, started) == [2, 2]
        assert host.answers("only_2") == [1, 2]
        assert psutil.Process(started.server.pid).cmdline()[0].startswith(str(releases[2]))

        # The shared directory has the other release's models now, and is not resolved again.
        install(host, releases[2])
        started.end()
        started = host.supervise(*flags)
        assert [host.answers(name)[0] for name in MODELS] == [2, 2]
        assert len(snapshots(host)) == 2  # Its models and its backends, and nothing of the first.


def test_a_server_still_sees_what_is_added_to_its_repository(releases, scratch):
    with Host(None, scratch) as host:
        install(host, releases[2])
        del host.variables["TRITON_MODEL_REPOSITORY"]
        host.add()
        host.supervise("--load-model=own", TRITON_MODEL_CONTROL_MODE="explicit")
        for factor in (5, 7):
            source = write_tree(scratch / str(factor), model(factor))
            host.run("triton-runtime", "models", "add", "added", source)
            host.client.call("/v2/repository/models/added/load", {})
            assert host.answers("added")[0] == factor
        host.client.unload("added")
        host.run("triton-runtime", "models", "remove", "added")
        assert "own" in {entry["name"] for entry in host.client.index()}


def test_the_director(releases, scratch):
    with Director(None, scratch) as director:
        install(director, releases[2])
        del director.variables["TRITON_MODEL_REPOSITORY"]
        director.describe({"a": []}, {"p": {"a": list(MODELS)}}).up().command("load", "p")
        update_and_run_another(director, releases[3])
        director.command("status")
        director.command("load", "p")
        assert factors_after_a_kill(director, director.running) == [2, 2]
        director.part(director.file).kill()
        director.running.said("Restarting it")
        wait_for(lambda: director.answers(MODELS[0]))
        director.command("load", "p")
        assert factors_after_a_kill(director, director.running) == [2, 2]
        director.command("restart")
        assert [director.answers(name)[0] for name in MODELS] == [3, 3]


def test_a_bundle_under_a_home_with_a_space_and_an_accent(triton_env, tmp_path, scratch):
    maker = Maker(triton_env, tmp_path)
    maker.create("app.run", maker.scale("models", 0), "--installer", "--no-trial")
    maker.create("update", maker.scale("next", 100), "--since=app.run", "--no-trial")
    host = BareHost(scratch)
    for name in ("app.run", "update"):
        shutil.move(tmp_path / name, host.media)
    script = """
        export HOME="$HOME/José M"; mkdir "$HOME"; export PATH="$HOME/triton/bin:$PATH"
        sh app.run --prefix "$HOME/triton" >&2
        ready() { until triton-runtime status >/dev/null; do kill -0 $!; sleep 0.2; done; }
        ask() { until triton-infer -m scale [[1,2]]; do sleep 0.2; done; }
        triton-runtime run >&2 &
        ready; first=$!
        triton-runtime bundle install update >&2
        export TRITON_HTTP_PORT=8100
        triton-resolve-model >&2
        triton-serve >&2 &
        ready; ask; kill $!; wait $!
        unset TRITON_HTTP_PORT
        triton-runtime bundle prune --keep 0 >&2
        for process in /proc/[0-9]*; do
            case $(cat $process/cmdline) in *backend_stub*/scale/1/*)
                [ $process = /proc/$$ ] || [ $(head -c 2 $process/comm) = sh ] || {
                    kill -9 ${process#/proc/}; echo killed >killed; }
            esac
        done
        ask; kill $first; wait $first
    """
    lines = host.run(script).stdout.splitlines()
    assert (host.media / "killed").exists()
    assert [json.loads(line)["outputs"][0]["data"] for line in lines] == [[102, 104], [2, 4]]
