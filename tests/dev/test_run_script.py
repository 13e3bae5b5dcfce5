"""scripts/run, and the hidden command that tells it which packages some models need."""

import json
import signal
import socket
from pathlib import Path

import numpy as np
import pytest

from support import CHECKOUT, host_environment, python_model, run, vector_config, write_tree
from support.commands import contents
from support.gpus import driver
from support.hosts import Started
from support.hub import minilm_repository
from support.llms import LlmHost
from support.nix import closure
from support.remotes import Reply
from support.running import Clients, Runner
from triton_dev import CACHE, environments, pins
from triton_dev.ports import reserve_ports
from triton_runtime.host.cuda import PACKAGED_CUDA

SCRIPT = CHECKOUT / "scripts/run"
GRAPH = (CHECKOUT / "models/onnx_identity/1/model.onnx").read_bytes()
MODULES = [
    {"type": "sentence_transformers.models.Transformer", "path": ""},
    {"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"},
]
L4 = '{"GPU-0", "NVIDIA L4", 24000, 23000, 34, 0, 0, 0}'


def hub_model(architecture, *weights, **config):
    config = {"model_type": "bert", "architectures": [architecture], **config}
    files = {"config.json": json.dumps(config), "tokenizer.json": "{}"}
    if architecture == "BertModel":
        files["modules.json"] = json.dumps(MODULES)
        files["1_Pooling/config.json"] = json.dumps({"pooling_mode": "mean"})
    return files | dict.fromkeys(weights, "weights")


def triton_model(backend, artifact):
    return {"config.pbtxt": vector_config(backend), f"1/{artifact}": "weights"}


def under(name, files):
    return {f"{name}/{path}": content for path, content in files.items()}


WITH_GRAPH = hub_model("BertModel", "onnx/model.onnx", "model.safetensors")
WITHOUT_GRAPH = hub_model("BertModel", "model.safetensors")
LLM = hub_model("LlamaForCausalLM", "model.safetensors", num_attention_heads=8)
FOREST = triton_model("fil", "xgboost.model")
OWN_CODE = hub_model("BertModel", "model.safetensors", auto_map={"AutoModel": "a.BertModel"})


@pytest.fixture
def host(triton_env, tmp_path, hub):
    with Runner(triton_env, tmp_path / "host", HF_ENDPOINT=hub.server.url) as found:
        yield found


def ask(host, *arguments, **options):
    return host.run("triton-runtime", "packages-for-run", "--", *arguments, **options)


def packages(host, *arguments, **variables):
    names = json.loads(ask(host, *arguments, **variables).stdout)["packages"]
    return [name.removeprefix("triton-") for name in names]


@pytest.mark.parametrize(
    ("files", "options", "package"),
    [
        (WITH_GRAPH, [], "transformers-backend"),
        (WITH_GRAPH, ["--engine", "torch"], "transformers-backend-torch"),
        (WITHOUT_GRAPH, [], "transformers-backend-torch"),
        (OWN_CODE, [], "transformers-backend-torch"),
        (under("m", FOREST), [], "forest-backend"),
        ({"1/model.pt": "weights"}, [], "torch-backend"),
    ],
    ids=["graph", "engine", "no graph", "own code", "forest", "no config"],
)
def test_a_model_gets_its_package_with_no_weights_fetched(host, hub, files, options, package):
    hub.push(files)
    assert packages(host, "hf://org/repo", *options) == [package]
    weights = [path for path, content in files.items() if content == "weights"]
    assert [request for path in weights for request in hub.server.downloads(path)] == []


def test_a_deployment_file_gets_what_its_tables_and_its_paths_need(host, hub):
    hub.push(WITH_GRAPH)
    text = 'sources = ["./trees", "./plain.onnx", "plain.onnx"]\n'
    text += '[models.e]\nsource = "hf://org/repo"\nengine = "torch"\n'
    write_tree(host.root, {"a.toml": text, "plain.onnx": GRAPH, **under("trees", FOREST)})
    wanted = ["forest-backend", "onnxruntime-backend", "transformers-backend-torch"]
    assert packages(host, host.root / "a.toml") == wanted


def test_a_director_gets_what_it_can_and_starts_without_the_rest(host, hub):
    hub.push(LLM)
    text = 'sources = ["hf://org/repo", "hf://org/absent"]\nrepository = "own"\n'
    text += "[instances.cpu]\ngpus = []\n"
    write_tree(host.root, {"a.toml": text, **under("own/trees", FOREST)})
    result = ask(host, host.root / "a.toml")
    assert "triton-forest-backend" in json.loads(result.stdout)["packages"]
    assert "triton-vllm-backend" not in result.stdout
    assert "nothing is set up for hf://org/absent" in result.stderr
    assert "repo: it is a language model" in result.stderr


def test_cuda_comes_only_for_a_driver_that_runs_it_and_a_model_that_uses_it(host, hub):
    for name, files in {"graph": WITH_GRAPH, "torch": WITHOUT_GRAPH, "llm": LLM}.items():
        hub.push(files, repo=f"org/{name}")
    write_tree(host.root, {"plain.onnx": GRAPH, "cpu/1/model.onnx": GRAPH})
    write_tree(host.root, {"cpu/config.pbtxt": vector_config("onnxruntime")})
    driver(host, L4, cuda=13000)
    assert packages(host, "hf://org/graph", host.root / "cpu") == [
        "onnxruntime-backend",
        "transformers-backend-cuda",
    ]
    assert packages(host, "hf://org/torch", "hf://org/llm", host.root / "plain.onnx") == [
        "onnxruntime-backend-cuda",
        "transformers-backend-torch-cuda",
        "vllm-backend",
    ]
    assert packages(host, "hf://org/graph", CUDA_VISIBLE_DEVICES="-1") == ["transformers-backend"]

    (host.root / "driver").rename(host.root / "newer")
    driver(host, L4, cuda=12080)
    result = ask(host, "hf://org/graph")
    assert json.loads(result.stdout)["packages"] == ["triton-transformers-backend"]
    assert "will not use the GPU: its ONNX Runtime needs CUDA 13" in result.stderr
    assert "Install driver 580" in ask(host, "hf://org/llm", status=1).stderr


@pytest.mark.parametrize("file", [pins.CUDA, pins.CUDA_TORCH, pins.VLLM])
def test_the_packages_are_for_the_cuda_that_the_driver_is_held_to(file):
    runtime = pins.read(file)["wheels"]["nvidia-cuda-runtime"]["file"]
    assert runtime.split("-")[1].startswith(f"{PACKAGED_CUDA}.")


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        (LLM, [], "repo: it is a language model, and our vLLM needs a GPU: this host has no"),
        (triton_model("tensorrt", "model.plan"), [], "the tensorrt backend, which only NVIDIA's"),
        (WITHOUT_GRAPH, ["--precision", "fp16"], "fp16 is no faster on this host"),
        (WITHOUT_GRAPH, ["--host", "0.0.0.0"], "other hosts could use the models"),
    ],
    ids=["llm", "tensorrt", "precision", "no key"],
)
def test_what_no_package_would_mend_is_refused_first(host, hub, files, options, words):
    hub.push(files)
    assert words in ask(host, "hf://org/repo", *options, status=1).stderr
    assert hub.file_server.requests == hub.server.downloads("model.plan") == []


def test_a_taken_port_is_refused_before_any_source_is_asked(host, hub):
    with socket.create_server(("127.0.0.1", host.ports[0])):
        assert "is taken" in ask(host, "hf://org/repo", status=1).stderr
    assert hub.server.requests == []


def test_a_pip_install_is_told_its_extras_and_has_vllm_only_from_the_user(user, hub, tmp_path):
    def asked(*sources, **options):
        return user.run("packages-for-run", "--", *sources, "--port", *reserve_ports(1), **options)

    hub.push(WITHOUT_GRAPH)
    hub.push(LLM, repo="org/llm")
    both = asked("hf://org/repo", write_tree(tmp_path / "trees", FOREST))
    assert json.loads(both.stdout)["extras"] == ["forest", "transformers"]
    assert "a pip install comes without vLLM" in asked("hf://org/llm", status=1).stderr
    assert json.loads(asked("hf://org/llm", TRITON_VLLM_PYTHON="python3").stdout)["extras"] == []


def test_the_project_is_installed_again_only_after_an_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(environments, "CHECKOUT", tmp_path)
    write_tree(tmp_path, {"python/triton_runtime/a.py": "", "docs/a.md": ""})
    stamps = [environments._source_stamp()]
    write_tree(tmp_path, {"python/triton_runtime/__pycache__/a.pyc": "", "tests/a.py": ""})
    assert environments._source_stamp() == stamps[0]
    for name in ("python/triton_runtime/a.py", "backends/b/model.py", "docs/a.md"):
        write_tree(tmp_path, {name: "edited"})
        stamps.append(environments._source_stamp())
    assert len(set(stamps)) == 4


class Newcomer:
    """Runs the script in a directory of their own, with an empty model store."""

    def __init__(self, root, hub):
        (self.port,), self.root, self.servers = reserve_ports(1), root, []
        self.clients = Clients(self.port)
        write_tree(root, {"cache/triton-runtime-dev": CACHE})  # Only to save the downloads.
        self.environment = host_environment(
            XDG_CACHE_HOME=root / "cache", XDG_DATA_HOME=root / "data", HF_ENDPOINT=hub.server.url
        )

    def run(self, *arguments, status):
        return run(SCRIPT, *arguments, cwd=self.root, env=self.environment, status=status)

    def up(self, *arguments, **variables):
        command = ("env", "-C", self.root, SCRIPT, *arguments, "--port", str(self.port))
        self.servers.append(Started(command, self.environment | variables, self.root / "log"))
        self.servers[-1].said("Ctrl-C stops it", seconds=900)

    @property
    def prefix(self):
        """That of the command which the script's own process has become."""
        words = self.servers[-1].process.cmdline()
        return next(Path(word).parents[1] for word in words if word.endswith("/triton-runtime"))

    def interrupt(self):
        self.servers[-1].child.send_signal(signal.SIGINT)
        assert self.servers[-1].child.wait(60) == 0, self.servers[-1].log

    def embed(self, model, texts):
        answer = self.clients.openai.embeddings.create(model=model, input=texts)
        return [one.embedding for one in answer.data]


@pytest.fixture
def newcomer(tmp_path, hub):
    found = Newcomer(tmp_path / "newcomer", hub)
    yield found
    for server in found.servers:
        server.end()


def test_help_and_bad_arguments_are_those_of_run(triton_env, newcomer):
    own = run(triton_env / "bin/triton-runtime", "run", "--help").stdout
    shown = newcomer.run("--help", status=0).stdout
    assert shown.endswith(own)
    assert "--without-nix" in shown
    assert "Try 'triton-runtime run --help'" in newcomer.run("--prot", "1", status=2).stderr
    refusal = newcomer.run("org/repo", "--port", str(newcomer.port), status=1).stderr
    assert refusal == "error: org/repo does not exist. For the Hub's, give hf://org/repo.\n"


@pytest.mark.slow
@pytest.mark.parametrize("route", [[], ["--without-nix"]], ids=["nix", "pip"])
def test_onnx_takes_no_pytorch_and_a_second_run_needs_no_hub(triton_env, newcomer, hub, route):
    hub.push(minilm_repository(triton_env))
    write_tree(newcomer.root, python_model("twice", "x * 2"))
    newcomer.up("e=hf://org/repo", *route, "twice")
    assert newcomer.clients.tasks() == {"e": "embedding", "twice": None}
    first, prefix = newcomer.embed("e", ["hello"]), newcomer.prefix
    installed = prefix.glob("lib/*/site-packages/*") if route else map(Path, closure(prefix))
    names = [path.name for path in installed]
    assert [name for name in names if "onnxruntime" in name] != []
    assert [name for name in names if "torch" in name] == []
    newcomer.interrupt()

    hub.server.fault = lambda *_: Reply(503)
    hub.server.requests.clear()
    newcomer.up("e=hf://org/repo", *route, "twice")
    assert newcomer.embed("e", ["hello"]) == first
    assert hub.server.requests == []
    assert "Setting up" not in newcomer.servers[-1].log


@pytest.mark.slow
def test_a_model_with_no_onnx_file_answers_as_its_library_does(made, newcomer, hub):
    files = contents(made("tiny_hub_models") / "dense")
    case = json.loads(files.pop("case.json"))
    hub.push(files)
    text = '[models.e]\nsource = "hf://org/repo"\nengine = "torch"\n'
    write_tree(newcomer.root, {"a.toml": text})
    newcomer.up("a.toml")
    answer = newcomer.embed("e", case["inputs"][:2])
    np.testing.assert_allclose(answer, case["answer"][:2], atol=1e-4)


@pytest.mark.slow
def test_without_nix_such_a_model_gets_the_environment_with_pytorch(frameworks, newcomer, hub):
    """Its weights are missing, so that `run` stops just after it has accepted the install."""
    hub.push(WITHOUT_GRAPH)
    hub.file_server.fault = lambda *_: Reply(404)
    newcomer.environment["TRITON_RESOLVE_RETRY_SLEEP"] = "0"
    said = newcomer.run("--without-nix", "hf://org/repo", "--port", str(newcomer.port), status=1)
    assert "needs PyTorch" not in said.stderr
    assert hub.server.downloads("model.safetensors") != []


@pytest.mark.slow
def test_a_vllm_of_the_users_own_saves_downloading_ours(newcomer, hub):
    with LlmHost(None, write_tree(newcomer.root / "engine", {})) as scripted:
        python = str(scripted.variables["TRITON_VLLM_PYTHON"])
    hub.push(LLM)
    newcomer.up("hf://org/repo", TRITON_VLLM_PYTHON=python)
    assert newcomer.clients.tasks() == {"repo": "text-generation"}
    assert [path for path in closure(newcomer.prefix) if "vllm-engine" in path] == []
