"""The `models` commands on what `run` fetched, and on other repositories that share the store."""

import json
import re
import shutil

import pytest

from support import write_tree
from support.running import Runner
from support.samples import as_bytes, ensemble, model, under
from triton_runtime.models.store.report import as_table

SOURCE = "hf://org/repo"


@pytest.fixture
def host(triton_env, scratch, hub):
    variables = {"HF_ENDPOINT": hub.server.url, "TRITON_MODEL_STATE_DIR": scratch / "state"}
    with Runner(triton_env, scratch, **variables) as runner:
        yield runner


def models(host, *arguments, **options):
    return host.run("triton-runtime", "models", *arguments, **options)


def listed(host, **options):
    return json.loads(models(host, "list", "--json", **options).stdout)["models"]


def served(host, *arguments, name="repo"):
    """Start `run`, and return one model's answer."""
    started = host.up(*arguments)
    answer = host.answers(name)
    started.end()
    return answer


def add(user, factor, **variables):
    user.add("m", write_tree(user.root / "source", model(factor)), **variables)


@pytest.mark.slow
def test_a_model_of_run_is_listed_rolled_back_and_removed(host, hub):
    hub.push(as_bytes(model(2)))
    assert served(host, SOURCE) == [2, 4]
    hub.push(as_bytes(model(3)))
    assert served(host, SOURCE, "--update") == [3, 6]
    (found,) = listed(host)
    assert (found["name"], found["state"], found["fetched_by_run"]) == ("repo", "published", True)
    assert re.search(rf"{SOURCE} +run/repo-\w{{12}}\n", models(host, "list").stdout)

    assert "--update" in models(host, "rollback", "repo").stderr
    assert listed(host)[0]["state"] == "held"
    assert served(host, SOURCE) == [2, 4]
    # Without its marker the source is fetched again, as a local one is at each start.
    next(host.root.glob("state/run/*/.complete")).unlink()
    assert served(host, SOURCE) == [2, 4]
    models(host, "release", "repo")
    assert listed(host)[0]["state"] == "published"

    assert found["repository"] in models(host, "remove", "repo").stderr
    assert listed(host) == []
    assert json.loads(models(host, "gc", "--json").stdout)["freed_bytes"] > 0
    assert list((host.root / "state/.store/files").iterdir()) == []
    assert served(host, SOURCE) == [3, 6]


@pytest.mark.slow
def test_removing_one_model_of_a_source_has_run_fetch_it_again(host, hub):
    hub.push(as_bytes(ensemble(a=2) | under("b", model(3))))
    host.up(SOURCE).end()
    (marker,) = host.root.glob("state/run/*/.complete")
    assert "a is a step of m" in models(host, "remove", "a", status=1).stderr
    assert marker.exists()
    models(host, "remove", "b")
    assert [found["name"] for found in listed(host)] == ["a", "m"]
    assert served(host, SOURCE, name="b") == [3, 6]

    shutil.rmtree(marker.parent)
    assert {found["state"] for found in listed(host)} == {"missing"}
    models(host, "gc", "--run")
    assert listed(host) == []


@pytest.mark.slow
def test_choosing_among_models_of_one_name(host, hub):
    hub.push(as_bytes(model(2)))
    host.up(SOURCE).end()
    host.up(f"{SOURCE}@main").end()
    first, second = (found["repository"] for found in listed(host))
    for options in ([], ["--repository", "run"]):
        said = models(host, "remove", "repo", *options, status=1).stderr
        assert re.findall(r"--repository (\S+)", said) == [first, second]

    current = {"TRITON_MODEL_REPOSITORY": host.repository}
    models(host, "add", "repo", SOURCE, **current)
    models(host, "remove", "repo", "--repository", first, **current)
    remaining = [found["repository"] for found in listed(host, **current)]
    assert remaining == [str(host.repository), second]
    models(host, "remove", "repo", "--repository", "run", **current)
    assert [found["fetched_by_run"] for found in listed(host, **current)] == [False]


def test_another_repository_changes_only_when_it_is_named(user):
    other = user.root / "other"
    for factor in (2, 3):
        add(user, factor, TRITON_MODEL_REPOSITORY=other)
    assert re.search(rf"(?m)^m +published .* {other}$", user.run("models", "list").stdout)
    for command in ("rollback", "release", "remove"):
        assert f"add --repository {other}" in user.run("models", command, "m", status=1).stderr

    add(user, 5)
    found = json.loads(user.run("models", "rollback", "m", "--repository", other, "--json").stdout)
    assert (found["repository"], found["state"]) == (str(other), "held")
    assert "x * 2" in (other / "m/1/model.py").read_text()
    assert "follows its source" in user.run("models", "release", "m", "--repository", other).stderr
    user.run("models", "remove", "m")
    assert ((other / "m").exists(), user.models()) == (True, {})
    said = user.run("models", "remove", "m", "--repository", user.repository, status=1).stderr
    assert f"no 'm' in {user.repository}" in said
    user.run("models", "remove", "m", "--repository", f"{other}/")
    assert "has no models" in user.run("models", "list").stderr


def test_a_repository_that_is_out_of_reach(user):
    add(user, 2, TRITON_MODEL_REPOSITORY=user.root / "other")
    (user.root / "deeper").mkdir()
    user.variables["TRITON_MODEL_STATE_DIR"] = user.state.rename(user.root / "deeper/state")
    assert "m     unreachable" in user.run("models", "list").stdout
    said = user.run("models", "remove", "m", "--repository", user.root / "other", status=1).stderr
    shutil.rmtree(re.search(r"delete (\S+)\.$", said)[1])
    assert json.loads(user.run("models", "gc", "--json").stdout)["freed_bytes"] > 0


def test_damage_in_another_repository_hides_no_model(user):
    add(user, 2, TRITON_MODEL_REPOSITORY=user.root / "other")
    (manifest,) = user.state.glob(".store/manifests/*")
    add(user, 3)
    manifest.unlink()
    write_tree(user.state, {".store/repositories/broken/models.json": "{"})
    result = user.run("models", "list", "--json")
    assert [one["size"] is None for one in json.loads(result.stdout)["models"]] == [False, True]
    assert "broken/models.json cannot be read" in result.stderr


def test_the_table_shows_only_the_options_that_differ_for_one_source():
    def row(url, **choices):
        fields = {"name": "m", "state": "published", "sha256": "0", "size": 1, "repository": "r"}
        return fields | {"url": url, "recipe": {"task": "embedding", **choices}}

    rows = [row(SOURCE), row(SOURCE, precision="int8"), row("/other", engine="torch")]
    endings = [line.split()[-1] for line in as_table(rows).splitlines()]
    assert endings == ["OPTIONS", "precision=default", "precision=int8", "r"]
