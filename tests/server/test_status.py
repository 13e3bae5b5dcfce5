import json
import shutil

import pytest

from support import CHECKOUT, python_model, vector_config, wait_for, write_tree
from triton_runtime.host import processes

pytestmark = pytest.mark.slow


def healths(status):
    return {model["name"]: model["health"] for model in status["models"]}


@pytest.mark.parametrize("allow_http", [True, False])
def test_a_dead_stub_is_seen_though_triton_says_ready(host, allow_http):
    host.variables |= {"TRITON_ALLOW_HTTP": allow_http, "TRITON_MODEL": "identity_ensemble"}
    shutil.copytree(
        CHECKOUT / "models",
        host.repository,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("gpu"),
    )
    two = python_model("two", "x")
    host.add(two | {"two/config.pbtxt": two["two/config.pbtxt"].replace("count: 1", "count: 2")})
    assert host.status(1)["server"]["state"] == "down"
    started = host.serve()

    status = host.status()
    assert status["server"] == {
        "url": f"http://127.0.0.1:{host.ports[0]}"
        if allow_http
        else f"grpc://127.0.0.1:{host.ports[1]}",
        "state": "up",
        "version": "2.51.0",
        "pid": started.pid,
        "supervisor_pid": None,
        "control_mode": "none",
        "problem": None,
        "restarts": None,
        "release": str(host.prefix),
        "installed_release": str(host.prefix),
    }
    provenance = json.loads(next(host.root.rglob("*.provenance.json")).read_text())
    assert status["models"][0] == {
        "name": "identity_ensemble",
        "version": 1,
        "sha256": provenance["local_manifest_sha"],
        "stale": False,
        "expected": True,
        "health": "ready",
        "problem": None,
        "repairs": 0,
    }

    started.stub("identity_fp32").suspend()
    processes.kill([started.stub("onnx_identity"), started.stub("two")])
    assert host.client.is_ready() == allow_http
    assert healths(host.status(1)) == {
        "identity_ensemble": "blocked",
        "identity_fp32": "blocked",
        "onnx_identity": "dead",
        "two": "dead",
    }
    assert (
        "dead: 1 of its 2 stub processes died"
        in host.run("triton-runtime", "status", status=1).stdout
    )


def test_an_empty_repository_and_a_start_are_not_healthy(host):
    host.add()
    assert "has no models" in host.run("triton-serve", status=1).stderr
    started = host.serve(TRITON_MODEL_CONTROL_MODE="poll")
    assert host.client.is_ready()
    assert host.status(1)["server"]["problem"] == "it has loaded no model"
    started.end()
    host.add(python_model("m", "x", "import time; time.sleep(99)"))
    host.launch().said("loading: m")
    assert host.status(1)["server"]["state"] == "starting"


def test_a_model_that_triton_passed_over_is_expected(host):
    host.add(python_model("good", "x"), python_model("failed", "x", "import absent"))
    write_tree(host.repository, {"unread/config.pbtxt": "{", "unread/1": None})
    host.supervise("--exit-on-error=false")
    status = host.status(1)
    assert healths(status) == {"failed": "failed", "good": "ready", "unread": "not-loaded"}
    assert status["by_name"]["failed"]["problem"] == "ModuleNotFoundError: No module named 'absent'"
    assert status["server"]["supervisor_pid"]


def test_explicit_mode_expects_what_was_asked_for(host):
    host.add(python_model("m", "x"), python_model("idle", "x"), python_model("bad", "x", "1 / 0"))
    host.serve("--load-model=m", TRITON_MODEL_CONTROL_MODE="explicit")
    with pytest.raises(Exception, match="ZeroDivisionError"):
        host.client.load("bad", 30)
    assert not host.client.is_ready()
    assert healths(host.status()) == {"bad": "failed", "idle": "not-loaded", "m": "ready"}
    host.client.unload("m")
    host.status(1)


@pytest.mark.parametrize("mode", ["none", "explicit", "poll"])
def test_the_hash_is_that_of_what_answers(host, mode):
    def publish(name, expression):
        source = write_tree(host.root / "source", python_model(name, expression)) / name
        host.run("triton-runtime", "models", "add", name, source)
        listed = json.loads(host.run("triton-runtime", "models", "list", "--json").stdout)
        return {model["name"]: model["sha256"] for model in listed["models"]}[name]

    def shown():
        model = host.status()["by_name"]["m"]
        return host.answers("m"), model["sha256"], model["stale"]

    old = publish("m", "x")
    host.add()
    flags = {"explicit": ["--load-model=m"], "poll": ["--repository-poll-secs=1"]}.get(mode, [])
    host.serve(*flags, TRITON_MODEL_CONTROL_MODE=mode)
    assert shown() == ([1, 2], old, False)
    new = publish("m", "x + 1")
    if mode == "none":
        publish("later", "x")
        assert shown() == ([1, 2], old, True)
        return
    if mode == "explicit":
        assert shown() == ([1, 2], old, True)
        host.client.load("m", 30)
    wait_for(lambda: host.answers("m") == [2, 3])
    assert shown() == ([2, 3], new, False)


def test_stubs_that_cannot_be_seen_are_not_called_healthy(host):
    host.add(python_model("m", "x"))
    host.serve()
    apart = ("bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc")
    assert healths(host.status(1, under=apart)) == {"m": "unknown"}


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize("is_supervised", [True, False])
def test_an_update_that_fails_in_poll_mode_shows_what_is_served(host, is_stored, is_supervised):
    def publish(*code):
        place = write_tree(host.root / "new" if is_stored else host.repository, python_model(*code))
        if is_stored:
            host.run("triton-runtime", "models", "add", "m", place / "m")

    def shown():
        return host.status()["by_name"]["m"]

    publish("m", "x")
    host.add()
    start = host.supervise if is_supervised else host.serve
    started = start("--repository-poll-secs=1", TRITON_MODEL_CONTROL_MODE="poll")
    old = shown()["sha256"]
    publish("m", "x + 1", "1 / 0")
    started.said("failed to load 'm'")
    cause = "failed to load: ZeroDivisionError" if is_supervised else "failed to load"
    # One look. With no supervisor, the stub of Triton's next attempt passes for the model's.
    look = wait_for(lambda: cause in ((found := shown())["problem"] or "") and found)
    assert (host.answers("m"), look["sha256"], look["stale"]) == ([1, 2], old, True)
    publish("m", "x + 2")
    wait_for(lambda: host.answers("m") == [3, 4] and not shown()["problem"])
    assert shown()["sha256"] not in (old, None)


def test_a_model_with_no_code_does_not_stop_polling(host):
    host.add(python_model("m", "x"))
    started = host.serve("--repository-poll-secs=1", TRITON_MODEL_CONTROL_MODE="poll")
    codeless = {"config.pbtxt": vector_config("python"), "1": None}
    write_tree(host.root / "codeless", codeless).rename(host.repository / "codeless")
    started.said("model.py is missing")
    write_tree(host.repository, python_model("m", "x + 1"))
    wait_for(lambda: host.answers("m") == [2, 3])
    assert "model.py is missing" in host.status(1)["by_name"]["codeless"]["problem"]
