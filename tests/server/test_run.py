"""`triton-runtime run`, with the real server."""

import json
import re
import shlex
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import tritonclient.grpc
import tritonclient.http

from support import CHECKOUT, echo, python_code, python_model, run, snapshot, wait_for, write_tree
from support.hosts import alive
from support.hub import TEXTS, minilm_repository
from support.llms import LlmHost, llm
from support.running import Clients, Runner
from support.samples import ensemble
from triton_runtime.client.tensors import cosine


@pytest.fixture
def runner(triton_env, scratch):
    """With a temporary directory that is short enough for sockets."""
    with Runner(triton_env, scratch) as found:
        yield found


def tcp_ports(started):
    sockets = (one for process in started.tree() for one in process.net_connections("tcp"))
    return {one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN}


def kserve(module, port, model):
    tensor = module.InferInput("INPUT0", [1, 2], "FP32")
    tensor.set_data_from_numpy(np.array([[1, 2]], np.float32))
    with module.InferenceServerClient(f"127.0.0.1:{port}") as client:
        assert client.is_server_ready()
        return client.infer(model, [tensor]).as_numpy("OUTPUT0").tolist()


def test_a_repository_is_served_in_place_on_one_port_and_nothing_is_left(runner):
    files = python_model("m", "x * 2", "print('from the model')") | {".cache/junk": "x"}
    files["m/config.pbtxt"] = "\ufeff" + files["m/config.pbtxt"]
    before = snapshot(write_tree(repository := runner.root / "my models", files))
    started = runner.up(repository)
    assert re.search(r"(?m)^  m  tensors  Python  CPU$", started.log)
    assert len(started.log.splitlines()) < 10
    assert "from the model" in Path(re.search(r"log is (\S+)\.", started.log)[1]).read_text()
    assert tcp_ports(started) == {runner.ports[0]}
    assert kserve(tritonclient.http, runner.ports[0], "m") == [[2, 4]]
    pasted = run(*shlex.split(re.search("curl .*", started.log)[0]), env=runner.environment())
    assert json.loads(pasted.stdout)["outputs"][0]["data"] == [0]
    assert b"nv_inference_count" in runner.clients.ask("/metrics")[1]
    assert runner.status()["by_name"]["m"]["health"] == "ready"

    processes, regions, said = started.tree(), started.regions(), started.log
    started.child.send_signal(signal.SIGINT)
    assert (started.child.wait(), started.log) == (0, said)
    assert (alive(processes), list(filter(Path.exists, regions))) == ([], [])
    assert (list((runner.root / "tmp").iterdir()), snapshot(repository)) == ([], before)
    assert not (runner.root / ".local").exists()


def test_each_kind_of_local_source_and_its_name(runner):
    named = python_model("old", "x + 1")
    named["old/config.pbtxt"] = 'name: "old"\n' + named["old/config.pbtxt"]
    write_tree(runner.repository, named | ensemble(a=2))
    graph = CHECKOUT / "models/onnx_identity/1/model.onnx"
    sources = (f"new={runner.repository}/old", runner.repository / "m", f"graph={graph}", "minilm")
    runner.up(*sources, "--grpc-port", str(runner.ports[1]))
    tasks = runner.clients.tasks()
    assert {"new", "m", "a", "graph", "minilm_onnx"} < tasks.keys()
    assert (tasks["minilm"], tasks["new"], "old" in tasks) == ("embedding", None, False)
    assert kserve(tritonclient.grpc, runner.ports[1], "new") == [[2, 3]]
    assert echo(runner.client, "graph") == [1, 2]
    # A model that takes only text gets token arrays as text.
    texts, arrays = (
        runner.clients.openai.embeddings.create(model="minilm", input=given).data[0].embedding
        for given in ("hello", [101, 7592, 102])
    )
    assert cosine(texts, arrays) > 0.9999
    long = runner.clients.openai.embeddings.create(model="minilm", input=["hello", TEXTS[-1]])
    assert long.usage.prompt_tokens == 3 + 256


def test_a_hub_model_is_fetched_once_and_answers_to_its_id(runner, triton_env, user, hub):
    hub.push(minilm_repository(triton_env) | {"model.safetensors": "never fetched"})
    runner.variables["HF_ENDPOINT"] = hub.server.url
    runner.up("hf://org/repo").end()
    assert not hub.server.downloads("model.safetensors")
    asked = len(hub.server.requests)
    started = runner.up(TRITON_RUN_SOURCES="hf://org/repo")
    assert (len(hub.server.requests), len(list((runner.root / "tmp").iterdir()))) == (asked, 1)
    assert re.search(r"(?m)^  repo  embedding  ONNX Runtime  CPU$", started.log)
    for name in ("repo", "org/repo"):
        reply = runner.clients.openai.embeddings.create(model=name, input=["hello", "hello world"])
        assert (reply.model, reply.usage.prompt_tokens, len(reply.data)) == ("repo", 7, 2)
    assert runner.clients.ask("/v1/models/other/repo")[0] == 404
    assert "Freed 0 B" in runner.run("triton-runtime", "models", "gc", "--run").stdout
    started.end()
    assert "MiB" in runner.run("triton-runtime", "models", "gc").stdout


def test_a_vocabulary_alone_gives_the_same_tokens(runner, triton_env):
    files = minilm_repository(triton_env)
    write_tree(runner.root / "whole", files)
    words = json.loads(files.pop("tokenizer.json"))["model"]["vocab"]
    write_tree(runner.root / "bare", files | {"vocab.txt": "".join(f"{w}\r\n" for w in words)})
    runner.up(runner.root / "whole", runner.root / "bare")
    whole, bare = (runner.clients.ask(f"/models/{n}", {"inputs": TEXTS}) for n in ("whole", "bare"))
    assert (whole[0], whole) == (200, bare)
    assert not (runner.root / ".local").exists()


def test_a_remote_repository_gives_every_model_and_update_asks_again(runner, user, hub):
    runner.variables["HF_ENDPOINT"] = hub.server.url
    hub.push(python_model("a", "x * 2") | python_model("b", "x * 3"))
    started = runner.up("hf://org/repo")
    assert [echo(runner.client, name) for name in "ab"] == [[2, 4], [3, 6]]
    started.end()
    hub.push(python_model("a", "x * 5") | python_model("b", "x * 3"))
    runner.up("hf://org/repo", "--update")
    assert echo(runner.client, "a") == [5, 10]


def test_an_edit_is_reloaded_and_a_broken_one_leaves_the_last_good_code(runner):
    write_tree(runner.repository, python_model("m", "x * 2"))
    started, file = runner.up(runner.repository, "--watch"), runner.repository / "m/1/model.py"
    file.write_text(python_code("x * 3", "print('loaded anew')"))
    started.said("m is reloaded")
    assert (echo(runner.client, "m"), "loaded anew" in started.log) == ([3, 6], True)
    broken = {
        python_code("x *"): f"{file}:8: ",
        python_code("x", "import absent"): "No module named 'absent'",
        python_code("y"): f"{file}(8)",
    }
    for count, (code, cause) in enumerate(broken.items(), 1):
        file.write_text(code)
        started.said("The last good one still answers", count)
        assert (cause in started.log, echo(runner.client, "m")) == (True, [3, 6]), started.log
    started.server.kill()
    started.said("Restarting Triton")
    write_tree(runner.repository, {"m/1/.model.py.swp": "an editor's"})
    wait_for(lambda: runner.answers("m"))
    assert echo(runner.client, "m") == [3, 6]
    write_tree(runner.repository, python_model("m", "x * 4") | python_model("n", "x * 5"))
    started.said("n is loaded")
    assert [echo(runner.client, name) for name in "mn"] == [[4, 8], [5, 10]]


def test_a_stored_model_is_reloaded_without_those_that_share_a_file_with_it(runner):
    def add(name, expression):
        source = write_tree(runner.root / "source", python_model(name, expression)) / name
        runner.run("triton-runtime", "models", "add", name, source)

    runner.variables["TRITON_MODEL_REPOSITORY"] = runner.repository
    for name in "ab":
        add(name, "x")
    started = runner.up("--watch")
    add("b", "x * 2")
    started.said("b is reloaded")
    assert (echo(runner.client, "b"), "a is reloaded" in started.log) == ([2, 4], False)


def test_a_failed_start_shows_the_log_and_ends_with_the_cause(runner):
    write_tree(runner.repository, python_model("m", "x", "import absent"))
    said = runner.refused(runner.repository)
    assert f"{runner.repository}/m/1/model.py(3)" in said
    assert said.endswith("m failed to load: ModuleNotFoundError: No module named 'absent'.\n")
    assert list((runner.root / "tmp").iterdir()) == []


def test_each_mistake_gets_one_line_before_anything_is_fetched(runner, user, hub):
    one, other = (write_tree(runner.root / d, python_model("m", "x")) / "m" for d in "ab")
    hub.push({"config.json": '{"architectures": ["GPT2LMHeadModel"]}', "model.safetensors": "x"})
    runner.variables["HF_ENDPOINT"] = hub.server.url
    for arguments, advice in (
        (["org/repo"], "give hf://org/repo"),
        (["minilmm"], "Did you mean minilm?"),
        (["hf://org/absent"], "set HF_TOKEN"),
        (["hf://org/repo"], "triton-vllm-backend"),
        ([one, other], "NAME=SOURCE"),
        ([f"a b={one}"], "unsafe"),
        ([one, "--port", str(hub.server.server_port)], "another --port"),
        ([one, "--grpc-port", str(runner.ports[0])], "Give each its own"),
    ):
        (line,) = runner.refused(*arguments, TRITON_VERBOSITY=0).splitlines()
        assert advice in line
    assert hub.file_server.requests == []
    assert "a number from 1 to 65535" in runner.refused("--port", "http", status=2)
    assert "TRITON_MODEL_ENGINE is 'x'" in runner.refused(TRITON_MODEL_ENGINE="x")


def test_the_help_names_each_options_variable(runner):
    usage = runner.run("triton-runtime", "run", "--help").stdout
    options = re.split(r"\n  (?=-)", usage.partition("Options:")[2])[1:]
    assert [one for one in options if "[TRITON_" not in one] == [options[-1]]
    assert (len(options), "--help" in options[-1]) == (15, True)
    assert "TRITON_HTTP_PORT [8000]" in runner.run("triton-serve", "--help").stdout


def test_the_key_guards_every_route_and_an_llm_has_each_form(triton_env, scratch):
    with LlmHost(triton_env, scratch) as host, Runner(triton_env, scratch / "run") as runner:
        kept = ("FLOX_ENV_PROJECT", "TRITON_VLLM_PYTHON")
        runner.variables |= {"HOME": host.root, **{name: host.variables[name] for name in kept}}
        template = "{{ reasoning_effort }} {{ mood }} {{ messages[0].content }}"
        write_tree(host.repository, llm("m", template=template))
        started = runner.up(host.repository, TRITON_OPENAI_API_KEY="unused-key")
        clients = Clients(runner.ports[0], "unused-key")
        assert "m  text-generation  vLLM" in started.log
        assert "unused-key" not in started.log
        for route in ("/v1/rerank", "/models/m", "/v2/models/m/infer", "/v2/repository/index"):
            assert clients.ask(route, {})[0] == 401
        assert clients.ask("/v2/health/ready")[0] == 200

        unheeded = {"metadata": {"a": "b"}, "service_tier": "auto", "store": True}
        clients.openai.chat.completions.create(
            model="m",
            messages=[{"role": "user", "content": "hi"}],
            reasoning_effort="low",
            extra_body={"chat_template_kwargs": {"mood": "calm", "messages": []}},
            **unheeded,
        )
        assert host.notes("prompt")[-1] == "low calm hi"
        hub, asked = clients.hugging_face("m"), {"prompt": "one two three", "max_new_tokens": 2}
        right = clients.openai.completions.create(model="m", prompt=asked["prompt"], max_tokens=2)
        assert hub.text_generation(**asked) == right.choices[0].text != ""
        assert "".join(hub.text_generation(**asked, stream=True)) == right.choices[0].text
        assert hub.chat_completion([{"role": "user", "content": "hi"}]).choices[0].message.content
