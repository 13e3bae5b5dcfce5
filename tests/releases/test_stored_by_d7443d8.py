"""What release d7443d8 stored for its users, which every later commit must open whole.

Its own commands wrote all that is in the archive, under /srv:

- `sources` has tiny models with random weights, which a Hub served as org/NAME. `library.json` is
  what sentence-transformers answers for them, and `answered.json` what that release answered.
- `home` has what `run` fetched and exported, and `models` and `meaningless` what `models add` did.
- `director` is a director's file and state, and `pkgs` has two pins.
- `prefix` is what an installer and an update left for a user, except that the packages and the
  launcher's Python are emptied. `releases.json` is what its `bundle list` printed.
"""

import json
import os
import re

import numpy as np
import pytest

from support import SAMPLES, run, write_tree
from support.bundles import Operator
from support.commands import contents
from support.running import Runner
from support.wheels import wheel

pytestmark = pytest.mark.slow

TEXTS = ["hello there", "a much longer text, of many letters"]
SAYS_SO = "An update would correct it"


@pytest.fixture
def stored(scratch):
    run("tar", "-xf", SAMPLES / "d7443d8/stored.tar.gz", "-C", scratch)
    return scratch


class Upgraded(Runner):
    """Its commands see the files where they were."""

    def __init__(self, prefix, root, stored):
        super().__init__(prefix, root, HOME="/srv/home", PATH=os.environ["PATH"])
        self.stored = stored
        self.mount = ("bwrap", "--dev-bind", "/", "/", "--bind", stored, "/srv", "--chdir", "/srv")

    def serve(self, *arguments):
        return self.up(*arguments, under=self.mount)

    def command(self, *arguments, repository="/srv/models", **options):
        options |= {"TRITON_MODEL_REPOSITORY": repository, "under": self.mount}
        return self.run("triton-runtime", *arguments, **options)

    def assert_answers(self, file, name, expected=None):
        vectors = json.loads((self.stored / file).read_text())[expected or name]
        status, found = self.clients.ask(f"/models/{name}", {"inputs": TEXTS})
        assert status == 200, found
        np.testing.assert_allclose(found, vectors, atol=1e-4, err_msg=name)


@pytest.fixture
def host(torch_env, stored, tmp_path):
    with Upgraded(torch_env, tmp_path, stored) as found:
        yield found


@pytest.fixture
def with_hub(host, hub):
    for source in (host.stored / "sources").iterdir():
        hub.push(contents(source), repo=f"org/{source.name}")
    host.variables["HF_ENDPOINT"] = hub.server.url


def test_what_run_fetched_keeps_its_vectors_until_it_is_updated(host, request):
    sources = [f"hf://org/{name}" for name in ("exported", "copy", "limited")]
    started = host.serve(*sources)
    for name in ("exported", "copy", "limited"):
        host.assert_answers("answered.json", name)
    assert started.log.count(SAYS_SO) == 2
    assert re.search(f"plain mean.*{SAYS_SO}.*add copy hf://org/copy", started.log)
    assert re.search(f"ignores processing_kwargs.*{SAYS_SO}.*add limited", started.log)
    started.end()

    request.getfixturevalue("with_hub")
    assert SAYS_SO not in host.serve(*sources[1:], "--update").log
    host.assert_answers("library.json", "copy", "exported")
    host.assert_answers("library.json", "limited")


@pytest.mark.usefixtures("with_hub")
def test_added_models_stay_as_they_are_and_one_on_pytorch_is_corrected(host):
    listed = json.loads((host.stored / "listed.json").read_text())["models"]
    host.command("models", "verify")
    host.command("models", "gc")
    now = json.loads(host.command("models", "list", "--json").stdout)["models"]
    added = [model for model in now if model["repository"] == "/srv/models"]
    assert all(old.items() <= new.items() for old, new in zip(listed, added, strict=True))
    host.command("models", "add", "graph", "hf://org/copy")
    assert SAYS_SO not in host.serve("/srv/models").log
    assert host.clients.tasks()["graph"] is None
    for name in ("bare", "nested"):
        host.assert_answers("answered.json", name)
    scores = json.loads((host.stored / "library.json").read_text())["templated"]
    _, found = host.clients.ask("/models/templated", {"query": "why?", "texts": TEXTS})
    assert found == pytest.approx(scores, abs=1e-4)
    tensor = {"name": "INPUT0", "datatype": "FP32", "shape": [1, 1], "data": [3]}
    _, found = host.clients.ask("/v2/models/scale/infer", {"inputs": [tensor]})
    assert found["outputs"][0]["data"] == [6]


@pytest.mark.usefixtures("with_hub")
def test_a_model_whose_answers_were_meaningless_is_refused_with_its_fix(host):
    said = host.refused("/srv/meaningless/hollow", under=host.mount)
    assert re.search("lacks the weights.*models add", said)
    said = host.refused("/srv/meaningless/templated", under=host.mount)
    fix = re.search(r"chat template.*run triton-runtime (models add \w+ hf://[\w/]+)", said)[1]
    host.command(*fix.split(), repository="/srv/meaningless")
    host.serve("/srv/meaningless/templated")
    _, found = host.clients.ask("/models/templated", {"query": "why?", "texts": TEXTS})
    scores = json.loads((host.stored / "library.json").read_text())["templated"]
    assert found == pytest.approx(scores, abs=1e-4)


def test_a_lock_still_decides_which_wheel_is_installed(host, tmp_path):
    for version in (2, 3):
        wheel("factor", version)(tmp_path / "index")
    pip = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path / "index", "PIP_CONFIG_FILE": "/dev/null"}
    host.command("models", "add", "again", "sources/scale", repository="/srv/other", **pip)
    installed = "/srv/other/again/python-packages/3.12/factor/__init__.py"
    assert run(*host.mount, "cat", installed).stdout == "VERSION = 2"


def test_pins_stay_what_they_are_until_they_are_pinned_again(host, hub):
    # The same files under the commit that the pins name.
    commit = json.loads((host.stored / "pkgs/triton-model-copy/pin.json").read_text())["revision"]
    for name in ("copy", "exported"):
        own = hub.push(contents(host.stored / "sources" / name), repo=f"org/{name}")
        hub.repositories[f"org/{name}"][commit] = own
    host.variables["HF_ENDPOINT"] = hub.server.url
    (host.stored / "project").mkdir()
    (host.stored / "pkgs").rename(host.stored / "project/pkgs")
    write_tree(host.stored / "project", {"models": None, "default.nix": "mkProject"})
    started = host.serve("/srv/project")
    assert host.clients.tasks() == {"copy": "embedding", "graph": None}
    assert "Pin it again to correct that" in started.log
    host.assert_answers("answered.json", "copy")
    started.end()

    for name in ("copy", "graph"):
        host.command("pin", "model", name, "hf://org/copy", "--directory", "project/pkgs")
    assert "Pin it again" not in host.serve("/srv/project").log
    assert host.clients.tasks() == {"copy": "embedding", "graph": None}
    host.assert_answers("library.json", "copy", "exported")


def test_the_director_brings_back_what_it_had_loaded(host):
    isolated = (*host.mount, "--unshare-net", "--unshare-pid", "--proc", "/proc")
    isolated += ("--die-with-parent",)
    script = f"""
        export PATH={host.prefix}/bin:$PATH TRITON_DIRECTOR_URL=http://127.0.0.1:17990
        triton-runtime director run director >&2 &
        until triton-runtime director status >&2; do ((SECONDS < 120)); sleep 0.5; done
        triton-infer -m double [[1]]
        curl -sf $TRITON_DIRECTOR_URL/models/exported -d '{json.dumps({"inputs": TEXTS})}'
    """
    said = run(*isolated, "--tmpfs", "/dev/shm", "bash", "-ec", script, env=host.environment())
    doubled, vectors = map(json.loads, said.stdout.splitlines())
    assert doubled["outputs"][0]["data"] == [2]
    expected = json.loads((host.stored / "answered.json").read_text())["exported"]
    np.testing.assert_allclose(vectors, expected, atol=1e-4)


def test_an_installers_prefix_takes_an_update_and_rolls_back(host, stored, tmp_path):
    prefix, operator = "/home/operator/triton", Operator(tmp_path / "maker", stored / "prefix")
    host.mount += ("--tmpfs", "/home", "--bind", stored / "prefix", prefix)

    def bundle(*arguments, **options):
        return host.command("bundle", *arguments, "--store", prefix, **options)

    then = json.loads((stored / "releases.json").read_text())
    assert json.loads(bundle("list", "--json").stdout) == then
    operator.create("next.bundle", operator.package("next"))
    installing = ("install", operator.root / "next.bundle")
    assert then["key"].partition(":")[0] in bundle(*installing, status=1).stderr
    bundle(*installing, "--trust", operator.public)
    assert operator.installed("bin/triton-serve") == "next"
    for addend in (100, 0):
        bundle("rollback")
        assert f"VERSION + {addend}" in operator.installed("share/models/scale/1/model.py")
