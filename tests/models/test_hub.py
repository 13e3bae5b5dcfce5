"""The Hub's sources and layouts. test_serving.py and test_pin.py use the real Hub."""

import json
import time

import pytest

from support import write_tree
from support.commands import contents
from support.remotes import Reply
from support.samples import (
    LFS_POINTER,
    as_bytes,
    cache_snapshot,
    ensemble,
    model,
    noise,
    onnx_files,
    under,
)
from triton_runtime.models.download.pieces import PIECE_BYTES

URL = "hf://org/repo"
LLM = {
    "config.json": json.dumps({"architectures": ["LlamaForCausalLM"]}),
    "tokenizer.json": "{}",
    "chat_template.jinja": "{{ messages }}",
    "model.safetensors.index.json": json.dumps(
        {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    ),
    "1.safetensors": "one",
    "2.safetensors": "two",
}
UNNEEDED = dict.fromkeys(
    [
        "consolidated.safetensors",
        "pytorch_model.bin",
        "onnx/model.onnx",
        "README.md",
        "modeling.py",
    ],
    "x",
)


def fetched(hub):
    paths = (r.path for r in hub.server.requests if r.method == "GET" and "/resolve/" in r.path)
    return {path.split("/", 5)[5] for path in paths}


def test_a_mirror_that_names_a_commit_which_it_has_lost(user, hub):
    commit, hub.lost_commit = hub.push(model(2, w="new")), "a" * 40
    user.variables |= {"TRITON_MODEL_ORG": "org"}
    user.resolve("repo")
    assert user.read("repo/1/w.bin") == "new"
    assert user.provenance()["resolved_revision"] == commit


def test_the_resolver_follows_a_branch_and_stays_at_a_commit(user, hub):
    first = hub.push(model(2, w="old"))
    hub.push(model(5), "refs/pr/1")
    user.variables |= {"TRITON_MODEL_ORG": "org"}
    user.resolve("repo")
    hub.server.requests.clear()
    second = hub.push(model(2, w="new"))
    user.resolve("repo")
    assert (user.read("repo/1/w.bin"), fetched(hub)) == ("new", {"1/w.bin"})
    expected = {"source": "hf-hub", "source_identity": "org/repo", "resolved_revision": second}
    assert expected.items() <= user.provenance().items()

    user.resolve("repo", TRITON_MODEL_REVISION="refs/pr/1")
    assert "x * 5" in user.read("repo/1/model.py")
    assert user.provenance()["requested_revision"] == "refs/pr/1"
    user.resolve("repo", TRITON_MODEL_REVISION=first)
    hub.server.requests.clear()
    user.resolve("repo", TRITON_MODEL_REVISION=first)
    assert (user.read("repo/1/w.bin"), hub.server.requests) == ("old", [])


def test_another_revision_never_falls_back_to_the_stored_one(user, hub):
    hub.push(model(2))
    user.add("m", URL)
    said = user.resolve(status=1, TRITON_MODEL_ID="org/repo", TRITON_MODEL_REVISION="v9").stderr
    assert "org/repo has no revision 'v9'" in said
    assert "local: its copy is from hf://org/repo" in said


def test_an_added_model_follows_its_source_with_no_variables(user, hub):
    hub.push(model(2), "dev")
    user.add("m", f"{URL}@dev")
    hub.push(model(3), "dev")
    user.resolve(TRITON_MODEL_SOURCES="local")
    assert "x * 2" in user.read("m/1/model.py")
    user.run("resolve-model", HF_ENDPOINT="", TRITON_MODEL_ORG="others")
    assert "x * 3" in user.read("m/1/model.py")


@pytest.mark.parametrize(
    ("prefix", "path"), [("", ""), ("deploy/", "/deploy"), ("deploy/", "/deploy/m")]
)
def test_a_repository_of_models_gives_an_ensemble_its_steps(user, hub, prefix, path):
    files = ensemble(a=2, b=3)
    hub.push({f"{prefix}{k}": v for k, v in (files | under("other", model(9))).items()})
    user.add("m", URL + path)
    assert user.published() == as_bytes(files)


def test_an_llm_becomes_a_vllm_model_with_only_what_it_needs(user, hub):
    hub.push(LLM | UNNEEDED)
    user.add("m", URL)
    assert fetched(hub) == set(LLM)
    assert contents(user.repository / "m/1/weights") == as_bytes(LLM)
    assert json.loads(user.read("m/1/model.json")) == {"model": "./weights"}
    user.resolve(TRITON_MODEL_BACKEND="vllm")
    # The generated files are part of this, so a change to them would break users' pins.
    assert (
        user.models()["m"]["sha256"]
        == "6ca025567ecba83502beb631801feb5521a71a15c42e56b4095fd2157ab9d366"
    )


def test_an_onnx_repository_gives_one_graph_and_its_data(user, hub, tmp_path):
    usual = onnx_files(tmp_path / "a", external=True)
    other = onnx_files(tmp_path / "b", 3, "small.onnx")
    encoder = {"config.json": '{"architectures": ["BertModel"]}', "model.safetensors": "x"}
    hub.push(under("onnx", usual | other) | encoder)
    user.add("m", URL)
    assert contents(user.repository / "m/1") == usual
    assert fetched(hub) == {"config.json", "onnx/model.onnx", "onnx/model.onnx_data"}
    user.add("m", f"{URL}@main/onnx/small.onnx")
    assert contents(user.repository / "m/1") == {"model.onnx": other["small.onnx"]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.onnx": "x", "b.onnx": "x"}, "Name one, as in hf://org/repo/a.onnx"),
        (
            {"README.md": "x"},
            "has no config.pbtxt, no transformers model, no LLM's weights, no ONNX file",
        ),
        ({"model.onnx": LFS_POINTER}, "model.onnx is a Git LFS pointer"),
        ({"model.onnx": "junk"}, "hf://org/repo/model.onnx: it is "),
        (under("n", model(2)), "has the models 'n', and not 'm'"),
        ({k: v for k, v in LLM.items() if k != "2.safetensors"}, "lacks '2.safetensors'"),
        (model(2) | {"../x": "x"}, "leaves the model's directory"),
    ],
)
def test_what_cannot_become_a_model_is_explained(user, hub, files, message):
    hub.push(files)
    assert message in user.add("m", URL, status=1).stderr
    assert user.published() == {}


def test_the_token_goes_only_to_the_hub_and_nothing_phones_home(user, hub):
    hub.push(model(2, w=noise(2 * PIECE_BYTES + 1), small="x"))
    user.add("m", URL, HF_TOKEN="hf_secret", HF_HUB_DISABLE_TELEMETRY="", TRITON_KEEP_LOGS=1)
    assert {r.headers["authorization"] for r in hub.server.requests} == {"Bearer hf_secret"}
    assert not any("authorization" in r.headers for r in hub.file_server.requests)
    assert all("org/repo" in r.path for r in hub.server.requests)
    assert len([r for r in hub.server.requests if r.path.endswith("w.bin")]) == 1
    assert not any(b"secret" in text for text in contents(user.root).values())


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply(401, headers={"x-error-code": "GatedRepo"}), "is gated. Accept its terms"),
        (
            Reply(401, headers={"x-error-message": "Invalid credentials in Authorization header"}),
            "HF_TOKEN",
        ),
        (Reply(200, b"other"), "does not match its checksum"),
        (Reply(500), "answered 500"),
    ],
    ids=["gated", "token", "corrupt", "down"],
)
@pytest.mark.parametrize("name", ["w.bin", "notes"])
def test_a_refused_or_wrong_file_changes_nothing(user, hub, reply, message, name):
    hub.push(model(2, w="right") | {"notes": "right"})
    hub.server.fault = lambda request, answer: reply if request.is_for(name) else answer(request)
    said = user.add("m", URL, status=1, HF_TOKEN="hf_secret", TRITON_VERBOSITY=2).stderr
    assert message in said
    assert "secret" not in said
    assert user.published() == {}


def test_a_wrong_name_a_login_page_and_offline_mode(user, hub):
    assert "Check the name, or set HF_TOKEN" in user.add("m", "hf://org/other", status=1).stderr
    assert "HF_HUB_OFFLINE forbids" in user.add("m", URL, status=1, HF_HUB_OFFLINE=1).stderr
    hub.server.fault = lambda *_: Reply(200, b"<html>Sign in to the guest network</html>")
    assert "is not the Hub's" in user.add("m", URL, status=1).stderr


CACHED = {"TRITON_MODEL_SOURCES": "local,hf-cache", "TRITON_MODEL_ID": "org/repo"}


def test_caches_are_searched_in_order(user):
    places = [
        ("HOME", ".cache/huggingface/hub"),
        ("XDG_CACHE_HOME", "huggingface/hub"),
        ("HF_HOME", "hub"),
        ("HUGGINGFACE_HUB_CACHE", ""),
        ("HF_HUB_CACHE", ""),
        ("TRITON_HF_CACHE_DIR", ""),
    ]
    assert "no snapshot of hf://org/repo" in user.resolve(status=1, **CACHED).stderr
    for number, (variable, inner) in enumerate(places):
        user.variables[variable] = user.root / variable
        cache_snapshot(user.root / variable / inner, str(number) * 40, model(number), age=number)
        user.resolve(**CACHED)
        assert f"x * {number}" in user.read("m/1/model.py")
        assert user.provenance()["source"] == "hf-cache"


def test_the_newest_valid_snapshot_wins_unless_a_revision_is_named(user):
    cache = user.variables["TRITON_HF_CACHE_DIR"] = user.root / "cache"
    cache_snapshot(cache, "a" * 40, model(2), age=3)
    cache_snapshot(cache, "b" * 40, model(3), age=2)
    home = cache_snapshot(cache, "c" * 40, model(4, w="damaged later"), age=1)
    (home / "snapshots" / ("c" * 40) / "1/w.bin").write_text("damaged since")
    cache_snapshot(cache, "d" * 40, {"config.pbtxt": model(5)["config.pbtxt"]})
    write_tree(home, {"refs/v1": "a" * 40 + "\n"})
    user.resolve(**CACHED)
    assert user.provenance()["resolved_revision"] == "b" * 40
    user.resolve(**CACHED, TRITON_MODEL_REVISION="v1")
    assert "x * 2" in user.read("m/1/model.py")
    assert not (user.repository / "m/1/model.py").is_symlink()


@pytest.mark.parametrize(
    ("method", "route"),
    [("GET", "/revision/"), ("GET", "/tree/"), ("GET", "config.pbtxt"), ("HEAD", "w.bin")],
)
def test_a_rate_limit_is_waited_out(user, hub, method, route):
    files = model(1, w=noise(PIECE_BYTES + 1))
    hub.push(files)
    times = []

    def limit(request, answer):
        if request.method == method and route in request.path:
            times.append(time.monotonic())
            if times[-1] < times[0] + 1:
                return Reply(429, headers={"retry-after": "1"})
        return answer(request)

    hub.server.fault = limit
    user.add("m", URL)
    assert times[0] + 1 <= times[-1]
    assert len(times) <= 3  # One for each piece, and then the one that is answered.
    assert user.published() == as_bytes(under("m", files))


def test_a_long_rate_limit_says_when_to_come_back(user, hub):
    hub.server.fault = lambda *_: Reply(429, headers={"retry-after": "3600"})
    said = user.add("m", URL, status=1).stderr
    assert "the Hub answered 429 for hf://org/repo. Try again in 3600 s." in said
    assert len(hub.server.requests) == 1
