"""Faults in updating and restarting, under `run` and under the director."""

import http.client
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
import tritonclient.grpc

from support import python_code, python_model, wait_for, write_tree
from support.directors import Director, ensemble, plain
from support.hosts import alive
from support.llms import LlmHost, llm
from triton_runtime.host import processes

pytestmark = pytest.mark.slow

BROKEN = "raise ValueError('a bad edit')"
# Triton would wait for 30 s.
PROMPT_STOP_SECONDS = 15


@pytest.fixture
def director(triton_env, scratch):
    with Director(triton_env, scratch) as found:
        yield found


def test_a_load_fails_if_its_source_did_though_the_old_model_answers(director, user, hub):
    director.variables["HF_ENDPOINT"] = hub.server.url
    hub.push(python_model("far", "x * 2"))
    write_tree(director.root / "beside", python_model("near", "x * 3"))
    profiles = {"p": {"a": ["far"]}, "q": {"a": ["near"]}}
    sources = ["hf://org/repo", "beside/near"]
    director.describe({"a": []}, profiles, sources=sources).up()
    for profile in profiles:
        director.command("load", profile)

    hub.push(python_model("far", "x *"))
    (director.root / "beside/near").rename(director.root / "gone")
    for arguments, cause in ((["p", "--update"], "model.py"), (["q"], "does not exist")):
        failed = director.command("load", *arguments, status=1)
        assert (cause in failed.stderr, "ready" in failed.stderr) == (True, False), failed.stderr
        assert failed.stdout == ""
    assert [director.answers(name) for name in ("far", "near")] == [[2, 4], [3, 6]]


@pytest.mark.parametrize("how", ["edit", "link"])
def test_the_last_good_content_always_comes_back(director, how):
    older = write_tree(director.root / "older", python_model("m", "x", BROKEN))
    newer = write_tree(director.root / "newer", python_model("m", "x * 2"))
    director.describe({"a": []}, {"p": {"a": ["m"]}}, {"m": newer / "m"}).up().command("load", "p")
    if how == "edit":
        (newer / "m/1/model.py").write_text(python_code("x", BROKEN))
    else:
        (director.repository / "m").unlink()
        (director.repository / "m").symlink_to(older / "m")

    with director.under_load("m") as answers:
        for command in (["load", "p"], ["restart"]):
            assert "a bad edit" in director.command(*command, status=1).stderr
    assert answers == {2}
    for victims in (director.stubs, lambda: [director.part("a"), director.triton("a")]):
        processes.kill(victims())
        wait_for(lambda: director.answers("m") == [2, 4])
    director.running.child.terminate()
    director.running.child.wait(60)
    director.up().running.said("a bad edit")
    wait_for(lambda: director.answers("m") == [2, 4])


def test_a_model_that_is_served_in_place_outlasts_its_directory(runner):
    started = runner.up(write_tree(runner.repository, python_model("m", "x * 2")))
    (runner.repository / "m").rename(runner.root / "gone")
    assert (runner.client.is_ready(), runner.loaded()) == (True, ["m"])
    started.stub("m").kill()
    started.said("Reloading it")
    wait_for(lambda: runner.answers("m") == [2, 4])


def test_a_stop_is_prompt_after_a_failed_update(director):
    director.describe({"a": []}, {"p": {"a": ["m"]}}, *plain("m")).up().command("load", "p")
    (director.repository / "m/1/model.py").write_text(python_code("x", BROKEN))
    director.command("load", "p", status=1)
    director.running.child.terminate()
    assert director.running.child.wait(PROMPT_STOP_SECONDS) == 0
    assert "Timeout 10:" not in (director.root / "logs/a.log").read_text()


def test_run_stops_promptly_after_a_failed_update_and_ends_its_models(runner):
    files = python_model("m", "x")
    files["m/1/model.py"] += f"""
    def finalize(self):
        open("{runner.root}/finalized", "w").close()
"""
    started = runner.up(write_tree(runner.repository, files))
    (runner.repository / "m/1/model.py").write_text(python_code("x", BROKEN))
    runner.run("triton-runtime", "load", "m", status=1)
    tree = started.tree()
    started.child.send_signal(signal.SIGINT)
    assert (started.child.wait(PROMPT_STOP_SECONDS), alive(tree)) == (0, [])
    assert (runner.root / "finalized").exists()


def test_a_broken_model_leaves_the_healthy_ones_of_its_profile(director):
    models = (*plain("good", "other"), python_model("bad", "x", BROKEN), ensemble("whole", "bad"))
    unreadable = {"typo/config.pbtxt": "bakend: 1", "typo/1": None}
    profiles = {"p": {"a": ["good", "bad", "whole"], "b": ["other", "typo"]}}
    director.describe({"a": [], "b": []}, profiles, *models, unreadable).up()
    said = director.command("load", "p", status=1).stderr
    for named in ("bad did not load on a", "whole did not load", "typo/config.pbtxt"):
        assert named in said
    assert director.loaded() == {"a": ["good"], "b": ["other"]}
    stubs = set(director.stubs())
    write_tree(director.repository, python_model("bad", "x") | python_model("typo", "x"))
    director.command("load", "p")
    assert (director.answers("whole"), stubs < set(director.stubs())) == ([1, 2], True)
    director.command("unload", "p")
    assert director.stubs() == []


def ask_while_restarted(find_process, *askers):
    """Kill a process, and ask at once on new connections, which must wait for its successor."""
    for _ in range(2):
        victim = find_process()
        processes.kill([victim])
        wait_for(lambda victim=victim: not alive([victim]))
        with ThreadPoolExecutor() as pool:
            assert all(pool.map(lambda ask: ask(), askers * 3))
        assert find_process() != victim


def over_http(port):
    def ask():
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", "/v2/models/m/ready")
        return connection.getresponse().status == 200

    return ask


def over_grpc(port):
    def ask():
        own = [("grpc.use_local_subchannel_pool", 1)]
        with tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{port}", channel_args=own) as one:
            return one.is_model_ready("m")

    return ask


def gateway_of(started):
    return next(one for one in alive(started.process.children()) if "gateway" in one.cmdline())


def test_a_restart_of_the_router_refuses_no_connection(director):
    director.describe({"a": []}, {"p": {"a": ["m"]}}, *plain("m")).up().command("load", "p")
    ask_while_restarted(lambda: director.part(director.file), over_http(director.port))


def test_a_restart_of_the_gateway_refuses_no_connection(runner):
    http_port, grpc_port, _ = runner.ports
    write_tree(runner.repository, python_model("m", "x"))
    started = runner.up(runner.repository, f"--grpc-port={grpc_port}")
    ask_while_restarted(lambda: gateway_of(started), over_http(http_port), over_grpc(grpc_port))
    started.child.terminate()
    started.child.wait(60)
    with pytest.raises(ConnectionRefusedError):
        over_http(http_port)()


def test_so_does_one_under_triton_serve(triton_env, scratch):
    with LlmHost(triton_env, scratch) as host:
        host.add(python_model("m", "x"))
        started = host.front()
        askers = over_http(host.openai_port), over_http(host.ports[0]), over_grpc(host.ports[1])
        ask_while_restarted(lambda: gateway_of(started), *askers)


def test_language_models_start_one_at_a_time_under_run(triton_env, scratch):
    with LlmHost(triton_env, scratch) as host:
        write_tree(host.repository, llm("a") | llm("b") | llm("c"))
        program = triton_env / "bin/triton-runtime"
        started = host.start(program, "run", host.repository, SCRIPTED_START_SECONDS=1)
        started.said("Ctrl-C stops it")
        started.server.kill()
        wait_for(lambda: len(host.notes("start")) == 6)
        spans = sorted(host.notes("start"))
        assert all(end <= begin for (_, end), (begin, _) in pairwise(spans)), spans
