"""A deployment file under `run` and `check`, with the real server."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import CHECKOUT, echo, python_code, python_model, snapshot, wait_for, write_tree
from support.directors import ensemble
from support.hosts import alive
from support.hub import TEXTS, minilm_repository
from support.llms import LlmHost, llm
from support.running import Runner
from triton_runtime.client.tensors import cosine
from triton_runtime.host import processes

pytestmark = pytest.mark.slow

# It multiplies by its config's parameter `factor`.
SCALED = python_model("scaled", "x * self.factor", "import json")
SCALED["scaled/1/model.py"] += """
    def initialize(self, given):
        parameters = json.loads(given["model_config"]).get("parameters", {})
        self.factor = float(parameters.get("factor", {"string_value": 1})["string_value"])
"""

COMPLETING = """
class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        raise ValueError("no config today")

    def execute(self, requests):
        pass
"""


def table(name, factor, more=""):
    return f'[models.{name}]\nsource = "scaled"\narguments = {{ factor = {factor} }}\n{more}\n'


def stubs_of(started, model):
    lines = (processes.seen(one.cmdline, []) for one in alive(started.server.children()))
    return [line for line in lines if line and f"/{model}/" in line[1]]


def test_each_model_gets_its_own_options(runner, triton_env, user, hub):
    files = minilm_repository(triton_env)
    hub.push(files)
    hub.push({name: files[name] for name in files if name != "modules.json"}, "bare")
    runner.variables["HF_ENDPOINT"] = hub.server.url
    before = snapshot(write_tree(runner.root, SCALED) / "scaled")
    file = runner.describe(f"""
        [models.plain]
        source = "hf://org/repo"
        [models.first]
        source = "hf://org/repo@bare"
        pooling = "cls"
        [models.short]
        source = "hf://org/repo"
        max_input_tokens = 16
        prompts = {{ asking = "find \\"it\\": " }}
        default_prompt_name = "asking"
        \n{table("double", 2, "count = 2")}{table("triple", 3)}
    """)
    started = runner.up(file)

    def embed(model, text):
        reply = runner.clients.openai.embeddings.create(model=model, input=text)
        return reply.data[0].embedding, reply.usage.prompt_tokens

    assert cosine(embed("plain", "hello")[0], embed("first", "hello")[0]) < 0.9
    assert embed("short", "hello") == embed("plain", 'find "it": hello')
    assert (embed("short", TEXTS[-1])[1], embed("plain", TEXTS[-1])[1]) == (16, 512)
    assert [runner.answers(name) for name in ("double", "triple")] == [[2, 4], [3, 6]]
    assert [len(stubs_of(started, name)) for name in ("double", "triple")] == [2, 1]
    assert "double" in runner.run("triton-runtime", "status", file).stdout
    assert snapshot(runner.root / "scaled") == before
    assert len(hub.file_server.downloads("onnx/model.onnx")) <= 1
    assert not (runner.root / "state").exists()

    runner.describe('[models.plain]\nsource = "hf://org/repo"\npooling = "cls"')
    assert "Remove the key pooling" in runner.run("triton-runtime", "reload", file, status=1).stderr


def test_a_language_model_gets_its_engines_arguments(triton_env, scratch):
    with LlmHost(triton_env, scratch) as host:
        write_tree(host.repository, llm("m", max_model_len=100, gpu_memory_utilization=0.5))
        file = write_tree(scratch, {"d.toml": "[models.m]\narguments.max_model_len = 50"})
        host.start(triton_env / "bin/triton-runtime", "run", file / "d.toml").said("Ctrl-C")
        (given,) = host.notes("arguments")
        assert (given["max_model_len"], given["gpu_memory_utilization"]) == (50, 0.5)


@pytest.mark.parametrize("is_watched", [True, False])
def test_an_edit_adds_changes_and_removes_models_and_fails_no_request(runner, is_watched):
    write_tree(runner.root, SCALED)
    file = runner.describe(table("kept", 1) + table("changed", 2) + table("removed", 3))
    started = runner.up(file, *["--watch"] * is_watched)
    kept = started.stub("kept")
    with runner.under_load("kept", "changed") as answers:
        runner.describe(table("kept", 1) + table("changed", 4, "count = 2") + table("added", 5))
        if is_watched:
            started.said("added is loaded")
        else:
            shown = runner.run("triton-runtime", "status", file).stdout
            assert (runner.answers("added"), "removed" in shown) == (None, True)
            runner.run("triton-runtime", "reload", file)
        assert runner.loaded() == ["added", "changed", "kept"]
        assert [runner.answers(name) for name in ("changed", "added")] == [[4, 8], [5, 10]]

        # Neither a typo nor a model that fails to load disturbs what is served.
        faults = {
            table("kept", 1) + "cuont = 1": "Did you mean count?",
            table("kept", 1) + table("changed", '"x"') + table("added", 5): "could not convert",
        }
        for text, cause in faults.items():
            runner.describe(text)
            if is_watched:
                started.said(cause)
            else:
                assert cause in runner.run("triton-runtime", "reload", file, status=1).stderr
            assert runner.loaded() == ["added", "changed", "kept"]
    assert (answers, started.stub("kept")) == ({1, 2, 4}, kept)

    started.server.kill()
    started.said("Restarting Triton")
    wait_for(lambda: runner.answers("changed") == [4, 8])


def test_a_model_on_demand_waits_for_a_request_and_leaves_when_idle(runner, triton_env):
    write_tree(runner.root, SCALED | ensemble("whole", "lazy"))
    on_demand = "load_on_demand = true\nidle_seconds = 2\n"
    text = table("eager", 1) + table("lazy", 2, on_demand)
    text += f'[models.whole]\nsource = "whole"\n{on_demand}'
    write_tree(runner.root / "minilm", minilm_repository(triton_env))
    started = runner.up(runner.describe(f'{text}[models.embed]\nsource = "minilm"\n{on_demand}'))
    assert (runner.loaded(), "on demand" in started.log) == (["eager"], True)
    assert (runner.clients.tasks()["embed"], runner.client.is_ready()) == ("embedding", True)
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: echo(runner.client, "whole", [n])[0], range(8))
        assert list(answers) == list(range(0, 16, 2))
    assert started.log.count("loaded on-demand whole") == 1
    reply = runner.clients.openai.embeddings.create(model="embed", input="hello")
    assert len(reply.data[0].embedding) == 384
    wait_for(lambda: runner.loaded() == ["eager"] and len(started.server.children()) == 1)

    (runner.root / "scaled/1/model.py").write_text(python_code("x", "import absent"))
    assert runner.answers("lazy") == [2, 4], "its last good content answers"


def test_a_first_request_does_not_wait_for_another_models_unload(runner):
    ending, release = runner.root / "ending", runner.root / "release"
    slow = python_model("slow", "x * 3", "import os, time")
    slow["slow/1/model.py"] += f"""
    def finalize(self):
        open("{ending}", "w").close()
        while not os.path.exists("{release}"):
            time.sleep(0.05)
"""
    write_tree(runner.root / "models", slow | python_model("other", "x * 2"))
    started = runner.up(runner.describe("load_on_demand = true\nidle_seconds = 2\n"))
    assert runner.answers("slow") == [3, 6]
    stub = started.stub("slow")
    wait_for(ending.exists)
    with ThreadPoolExecutor() as pool:
        again = pool.submit(runner.answers, "slow")
        assert runner.answers("other") == [2, 4]
        assert alive([stub]) == [stub]
        release.touch()
        assert again.result() == [3, 6]


def test_an_added_model_may_leave_its_config_to_triton(runner):
    """The first needs no auto-complete, so Triton was started without it."""
    graph = CHECKOUT / "models/onnx_identity/1/model.onnx"
    bare = {"bare/config.pbtxt": 'backend: "onnxruntime"', "bare/1/model.onnx": graph.read_bytes()}
    junk = {"junk/config.pbtxt": 'backend: "python"', "junk/1/model.py": COMPLETING}
    write_tree(runner.root, SCALED | bare | junk)
    started = runner.up(file := runner.describe(table("first", 2)))
    assert "--disable-auto-complete-config" in started.server.cmdline()
    runner.describe('sources = ["bare", "junk"]\n' + table("first", 2))
    assert "no config today" in runner.run("triton-runtime", "reload", file, status=1).stderr
    assert (runner.loaded(), runner.answers("bare")) == (["bare", "first"], [1, 2])
    started.server.kill()
    started.said("Restarting Triton")
    wait_for(lambda: runner.answers("bare") == [1, 2])
    assert not runner.status(TRITON_HTTP_PORT=runner.ports[0])["by_name"]["bare"]["stale"]


def test_run_loads_updates_and_unloads_only_with_the_admin_key(runner):
    write_tree(runner.repository, python_model("m", "x * 2") | python_model("n", "x"))
    runner.up(runner.repository)
    for route in ("/v2/repository/models/m/unload", "/deployment/reload"):
        assert runner.clients.ask(route, {})[0] == 403
        assert runner.clients.ask(route, {}, **{"admin-key": "a guess"})[0] == 403
    runner.run("triton-runtime", "unload", "n")
    assert (runner.loaded(), runner.status()["healthy"]) == (["m"], True)
    with runner.under_load("m") as answers:
        (runner.repository / "m/1/model.py").write_text(python_code("x * 3"))
        assert runner.status()["by_name"]["m"]["stale"]
        runner.run("triton-runtime", "load", "m")
    assert (answers, runner.status()["by_name"]["m"]["stale"]) == ({2, 3}, False)
    runner.run("triton-runtime", "load", "n")
    assert runner.loaded() == ["m", "n"]
    assert "Did you mean m" in runner.run("triton-runtime", "load", "mm", status=1).stderr
    shutil.rmtree(runner.repository / "n")
    runner.run("triton-runtime", "reload")
    assert runner.loaded() == ["m"]


def test_a_file_with_instances_is_run_by_the_same_command(runner):
    write_tree(runner.root, SCALED)
    instances = '[instances.a]\ngpus = []\n[profiles.p]\na = ["later"]\n'
    file = runner.describe(table("first", 2) + table("later", 3) + instances)
    runner.start(runner.prefix / "bin/triton-runtime", "run", file).said("The director is ready")
    wait_for(runner.client.is_ready)
    assert (runner.answers("first"), runner.loaded()) == ([2, 4], ["first"])
    runner.run("triton-runtime", "director", "load", "p", TRITON_DIRECTOR_URL=runner.clients.url)
    with runner.under_load("later") as answers:
        runner.describe(table("later", 4) + instances)
        runner.run("triton-runtime", "reload", file)
    assert (answers, runner.loaded()) == ({3, 4}, ["later"])
    assert "later" in runner.run("triton-runtime", "status", file).stdout


def test_check_finds_faults_in_the_file_and_its_models_and_fetches_nothing(runner, user, hub):
    def check(text, *options, status):
        file = runner.describe(text)
        result = runner.run("triton-runtime", "check", file, *options, status=status)
        return result.stdout + result.stderr

    runner.variables["HF_ENDPOINT"] = hub.server.url
    write_tree(runner.root, SCALED)
    remote = '[models.far]\nsource = "hf://org/repo"\n'
    assert "far=hf://org/repo is not checked" in check(table("m", 2) + remote, status=0)
    assert hub.server.requests == []
    assert "1 of 1 answered" in check(table("m", 2), "--load", status=0)
    assert "could not convert" in check(table("m", '"x"'), "--load", status=1)
    said = check(table("m", 2, "max_input_tokens = 64"), status=1)
    assert "deployment.toml:5: models.m.max_input_tokens: this is only for a Hub model" in said
    assert "Did you mean scaled?" in check('sources = ["scaled"]\n[models.scald]', status=1)
    (config := runner.root / "scaled/config.pbtxt").write_text('backend: "python" max_batch: 1')
    (finding, *_) = json.loads(check('sources = ["scaled"]', "--json", status=1))["findings"]
    assert str(config) in json.dumps(finding)


def test_check_warns_of_uninstalled_requirements_only_outside_a_file(runner):
    write_tree(runner.root / "models", SCALED | {"scaled/requirements.txt": "six"})
    for subject, warns in ((runner.root / "models", True), (runner.describe(""), False)):
        said = runner.run("triton-runtime", "check", subject).stdout
        assert ("nothing has installed these" in said) == warns


def test_a_misspelt_source_is_refused_before_another_is_fetched(runner):
    # With no network, a fetch of the first would fail with another message.
    sources = ["hf://org/repo", "./absent"]
    assert "absent does not exist" in runner.refused(*sources)
    said = runner.refused(runner.describe(f"sources = {json.dumps(sources)}"))
    assert "absent does not exist" in said
    assert "sources" in said


def test_a_file_goes_with_no_other_source(runner):
    assert "Move the other sources into it" in runner.refused(runner.describe(""), "minilm")
    assert "does not exist" in runner.refused(runner.root / "absent.toml")
    with Runner(runner.prefix, runner.root / "other") as other:
        assert "no key" in other.refused(other.describe(""), "--host=0.0.0.0")
