"""Home directories whose names a shell would misread, and those that cannot be written."""

import os
import re
import venv

import pytest

from support import CHECKOUT, host_environment, python_model, run, wait_for, write_tree
from support.directors import Director
from support.hosts import Host
from support.running import Runner
from support.samples import as_bytes, model, onnx_files
from support.wheels import wheel

pytestmark = pytest.mark.slow

HOME = "José's (new) $home"
READ_ONLY = ("bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--ro-bind")


@pytest.fixture
def fake_hub(hub, tmp_path):
    hub.push(as_bytes(model(5)))
    hub.push(onnx_files(tmp_path / "graph", 7), repo="org/graph")
    return hub


@pytest.fixture(params=["nix", "pip"])
def prefix(request):
    """The pip install is itself in such a directory."""
    if request.param == "nix":
        return request.getfixturevalue("triton_env")
    return request.getfixturevalue("pip_install")


@pytest.fixture(scope="module")
def pip_install(tmp_path_factory):
    root = tmp_path_factory.mktemp("pip") / "José M"
    venv.create(root, with_pip=True, symlinks=True)
    run(root / "bin/python", "-m", "pip", "install", f"{CHECKOUT}[server]", env=host_environment())
    return root


def own_models(home):
    """One that imports a neighbour, and one with a requirement."""
    wheel("factor", 3)(home / "index")
    files = python_model("local", "x * beside.FACTOR", "import beside")
    files |= {"local/1/beside.py": "FACTOR = 2"}
    files |= python_model("needy", "x * factor.VERSION", "import factor")
    write_tree(home / "mine", files | {"needy/requirements.txt": "factor"})
    pip = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": (home / "index").as_uri()}
    return pip | {"PIP_CONFIG_FILE": os.devnull}


def factors(host, *names):
    return [host.answers(name)[0] for name in names]


def test_run_and_check(prefix, scratch, fake_hub):
    with Runner(prefix, scratch / HOME, HF_ENDPOINT=fake_hub.server.url) as host:
        host.variables |= own_models(host.root)
        sources = ("hf://org/repo", "hf://org/graph", host.root / "mine")
        started = host.up(*sources, TRITON_RUN_INSTALLED=1)
        assert factors(host, "local", "needy", "repo", "graph") == [2, 3, 5, 7]
        host.run("triton-runtime", "status")
        started.end()
        said = host.run("triton-runtime", "check", "--load", host.root / "mine").stdout
        assert "2 of 2 answered" in said


@pytest.mark.parametrize("supervise", ["true", "false"])
def test_resolve_and_serve(prefix, scratch, fake_hub, supervise):
    (scratch / HOME).mkdir()
    with Host(prefix, scratch / HOME) as host:
        del host.variables["TRITON_MODEL_REPOSITORY"]
        host.variables |= own_models(host.root) | {"HF_ENDPOINT": fake_hub.server.url}
        sources = {name: host.root / "mine" / name for name in ("local", "needy")}
        for name, source in (sources | {"graph": "hf://org/graph"}).items():
            host.run("triton-runtime", "models", "add", name, source)
        host.add()
        started = host.launch(TRITON_SERVE_SUPERVISE=supervise)
        wait_for(lambda: host.client.is_ready() or started.child.poll() is not None)
        assert host.client.is_ready(), started.log
        assert factors(host, "local", "needy", "graph") == [2, 3, 7]
        assert host.status()["by_name"]["needy"]["sha256"]


def test_the_director(triton_env, scratch, fake_hub):
    (scratch / HOME).mkdir()
    with Director(triton_env, scratch / HOME) as director:
        director.variables["HF_ENDPOINT"] = fake_hub.server.url
        profiles = {"p": {"a": ["local", "repo", "graph"]}}
        sources = ["hf://org/repo", "hf://org/graph"]
        director.describe({"a": []}, profiles, python_model("local", "x * 2"), sources=sources)
        director.up().command("load", "p")
        assert factors(director, "local", "repo", "graph") == [2, 5, 7]


@pytest.mark.parametrize(
    "command",
    [
        "run hf://org/repo",
        "models add m hf://org/repo",
        "resolve-model",
        "setup-models",
        "setup-backends",
        "check --fix {root}/faulty",
        "bundle create {root}/out hf://org/repo --key {root}/release.secret --no-trial",
    ],
)
@pytest.mark.parametrize("was_used", [False, True])
def test_a_read_only_home(triton_env, scratch, fake_hub, command, was_used):
    home = scratch / "home"
    faulty = python_model("m", "x")
    write_tree(scratch / "faulty", faulty | {"m/config.pbtxt": "\ufeff" + faulty["m/config.pbtxt"]})
    with Runner(triton_env, home, HF_ENDPOINT=fake_hub.server.url, TMPDIR=scratch) as host:
        host.variables |= {"PATH": os.environ["PATH"]}
        host.run("triton-runtime", "bundle", "keygen", scratch / "release")
        if was_used:
            host.run("triton-runtime", "models", "add", "x", write_tree(home / "x", model(1)))
            host.run("triton-resolve-model")
        if command == "resolve-model":
            host.variables |= {"TRITON_MODEL": "m", "TRITON_MODEL_ID": "org/repo"}
        arguments, under = command.format(root=scratch).split(), (*READ_ONLY, home, home)
        # A command may meet the store first, and only then the cache.
        for _ in range(2 if arguments[0] == "models" else 1):
            said = host.run("triton-runtime", *arguments, under=under, status=1).stderr
            assert fake_hub.server.requests == []
            named = set(re.findall(r"XDG_\w+", said))
            assert named, said
            host.variables |= {name: scratch / name for name in named}
        if arguments[0] == "run":
            host.up(*arguments[1:], under=under)
            assert factors(host, "repo") == [5]
        else:
            host.run("triton-runtime", *arguments, under=under)
