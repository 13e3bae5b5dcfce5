"""A project from `triton-runtime init`, used as its README says."""

import re

import pytest
import tomllib

from support import host_environment, run, user_environment, wait_for, write_tree
from support.nix import commit_all, last_path, nix
from support.running import NETWORK, Runner
from support.servers import running_server

pytestmark = pytest.mark.slow

STEM = {
    "inputs": [{"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": ["Running jumps"]}]
}
PIP = {name: value for name, value in host_environment().items() if name.startswith("PIP_")}


@pytest.fixture
def user(triton_env, tmp_path):
    with Runner(triton_env, tmp_path / "home", **NETWORK, **PIP) as runner:
        runner.project = tmp_path / "project"
        runner.run("triton-runtime", "init", runner.project)
        yield runner


def assert_both_answer(client, embedder="embedder"):
    assert client.infer("stem", STEM)["stems"]["data"] == ["run jump"]
    (one,) = client.call("/v1/embeddings", {"model": embedder, "input": "hello"})["data"]
    assert len(one["embedding"]) == 384


def build_offline(project):
    """With the scripts of the source that its flake names, and so with no clone."""
    source = re.search(r'url = "path:(.*)"', (project / "flake.nix").read_text())[1]
    command = (f"{source}/scripts/build", f"{project}#offline", "--out-link", project / "result")
    built = run(*command, env=host_environment())
    nix("nix-store", "--verify-path", source)
    return last_path(built)


def test_it_passes_the_check_and_serves_its_edits(user):
    assert "1 of 1 answered" in user.run("triton-runtime", "check", "--load", user.project).stdout
    user.up("--watch", user.project)
    assert_both_answer(user.client)
    code = user.project / "models/stem/1/model.py"
    example = code.parents[1] / "example.json"
    code.write_text(code.read_text().replace('" ".join', '"+".join'))
    example.write_text(example.read_text().replace("serv model", "serv+model"))
    wait_for(lambda: user.client.infer("stem", STEM)["stems"]["data"] == ["run+jump"])


def edit_pinned_config(project):
    """Give the pinned embedder a limit of 16 tokens, and a second instance."""
    config = project / "pkgs/triton-model-embedder/models/embedder/config.pbtxt"
    limit = 'parameters { key: "max_input_tokens" value { string_value: "16" } }\n'
    config.write_text(config.read_text().replace("count: 1", "count: 2") + limit)


def assert_edit_is_served(client):
    reply = client.call("/v1/embeddings", {"model": "embedder", "input": "word " * 100})
    (group,) = client.config("embedder", "1")["instance_group"]
    assert (reply["usage"]["prompt_tokens"], group["count"]) == (16, 2)


def test_run_serves_an_edit_to_a_pinned_models_config(user):
    user.up(user.project)
    edit_pinned_config(user.project)
    user.run("triton-runtime", "reload")
    assert_edit_is_served(user.client)


def test_it_builds_with_a_model_that_one_command_adds_and_flox_serves_that(user):
    adding = ("pin", "model", "second", "hf://Xenova/all-MiniLM-L6-v2", "--task=auto")
    said = run(
        user.prefix / "bin/triton-runtime", *adding, cwd=user.project, env=user.environment()
    )
    assert "Then build it: nix build" in said.stderr
    edit_pinned_config(user.project)
    result = build_offline(commit_all(user.project))
    assert {path.name for path in (result / "share/models").iterdir()} == {
        "embedder",
        "second",
        "stem",
    }

    manifest = tomllib.loads((user.project / ".flox/env/manifest.toml").read_text())
    flox = {"FLOX_ENV": user.root, "FLOX_ENV_PROJECT": user.project}
    flox["FLOX_ENV_CACHE"] = user.project / ".flox/cache"
    script = f"{manifest['hook']['on-activate']}\n{manifest['services']['triton']['command']}"
    with running_server(["bash", "-c", script], user_environment(user.root, **flox)) as client:
        assert_both_answer(client, "second")
        assert_edit_is_served(client)


def test_it_bundles(user):
    user.run("triton-runtime", "bundle", "keygen", user.root / "release")
    key = ("--key", user.root / "release.secret")
    said = user.run("triton-runtime", "bundle", "create", user.root / "app", user.project, *key)
    assert all(name in said.stderr + said.stdout for name in ("embedder", "stem"))


def test_init_writes_what_the_flakes_template_has_and_overwrites_nothing(
    user, repository_copy, tmp_path
):
    nix("nix", "flake", "new", tmp_path / "new", "--template", repository_copy)
    differences = run("diff", "-rq", tmp_path / "new", user.project, status=1).stdout
    assert re.findall(r"(\S+) differ", differences) == [
        f"{user.project}/{n}.nix" for n in ("default", "flake")
    ]
    assert "Only in" not in differences

    write_tree(tmp_path, {"mine/README.md": "mine"})
    refusal = user.run("triton-runtime", "init", tmp_path / "mine", status=1).stderr
    assert "README.md exists" in refusal
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["README.md"]


def test_an_address_stays_text_in_the_flake(user, tmp_path):
    address = 'git+ssh://host/a"${b}\\c'
    user.run("triton-runtime", "init", tmp_path / "other", "--from", address)
    url = f"(import {tmp_path}/other/flake.nix).inputs.triton-runtime.url"
    assert nix("nix", "eval", "--impure", "--raw", "--expr", url).stdout == address
