"""A load serves what the repository holds now, and no request fails meanwhile."""

import json
import shutil

import pytest

from support import python_code, python_model, wait_for, write_tree
from support.directors import ensemble
from support.gpus import gpu_model, small_cards
from support.hub import minilm_repository
from support.remotes import FakeHub, listening
from triton_runtime.client.tensors import cosine

pytestmark = pytest.mark.slow


def stale(director, instance="a"):
    return sorted(name for name, model in director.held(instance).items() if model["stale"])


def repoint(link, target):
    link.with_name(".next").symlink_to(target)
    link.with_name(".next").rename(link)


def test_an_edit_an_add_and_a_rollback_are_each_served(director):
    def add(factor):
        source = write_tree(director.root / f"source-{factor}", python_model("m", f"x * {factor}"))
        director.run("triton-runtime", "models", "add", "m", source / "m")

    add(2)
    profiles = {"p": {"a": ["whole", "own"], "b": ["m"]}}
    director.describe(
        {"a": [], "b": []}, profiles, ensemble("whole", "m"), python_model("own", "x")
    )
    director.up().command("load", "p")
    first, stubs = director.held("b")["m"]["sha256"], director.stubs()
    director.command("load", "p")
    assert (stale(director), director.stubs(), len(first)) == ([], stubs, 64)

    changes = [
        (lambda: add(3), 3),
        (lambda: director.run("triton-runtime", "models", "rollback", "m"), 2),
    ]
    for change, factor in changes:
        before = director.held("b")["m"]["sha256"]
        with director.under_load("m", "whole") as answers:
            change()
            assert (stale(director), director.held("b")["m"]["sha256"]) == (["m", "whole"], before)
            assert "m: ready (profile p), stale" in director.command("status").stdout
            assert "m on b: updating" in director.command("load", "p").stderr
        assert answers == {2, 3}
        assert {director.answers(name)[0] for name in ("m", "m", "whole")} == {factor}
        assert stale(director) == stale(director, "b") == []
    assert director.held("b")["m"]["sha256"] == first

    with director.under_load("own") as answers:
        (director.repository / "own/1/model.py").write_text(
            python_code("x", "raise ValueError('a bad edit')")
        )
        said = director.command("load", "p", status=1).stderr
        assert ("a bad edit" in said, "still answers" in said) == (True, True), said
        assert stale(director) == ["own"]
        (director.repository / "own/1/model.py").write_text(python_code("x * 5"))
        director.command("load", "p")
    assert (answers, stale(director)) == ({1, 5}, [])


def test_a_link_that_is_pointed_back_at_older_files_is_followed(director):
    """Triton itself sees nothing newer, and keeps what it has. An ensemble has no process."""
    old = write_tree(director.root / "old", python_model("m", "x * 2") | ensemble("whole", "m"))
    new = write_tree(director.root / "new", python_model("m", "x * 3") | ensemble("whole", "n"))
    links = {name: new / name for name in ("m", "whole")}
    profiles = {"p": {"a": ["m", "whole"]}}
    director.describe({"a": []}, profiles, links, python_model("n", "x * 7")).up()
    director.command("load", "p")
    for name, seen in (("whole", {7, 3}), ("m", {3, 2})):
        with director.under_load("whole") as answers:
            repoint(director.repository / name, old / name)
            wait_for(lambda name=name: name in stale(director))
            director.command("load", "p")
        assert answers == seen
        wait_for(lambda: stale(director) == [])
    assert director.loaded() == {"a": ["m", "whole"]}


def test_a_model_with_no_room_for_its_twin_is_replaced_while_its_requests_wait(director):
    small_cards(director, 1)
    gpu_model(director, "big", 600, "x * 2")
    director.describe({"a": [0]}, {"p": {"a": ["big"]}}).up().command("load", "p")
    events = director.client.events("/director/events", None)
    with director.under_load("big") as answers:
        next(events)
        gpu_model(director, "big", 600, "x * 3")
        director.command("load", "p")
    free = []
    while (event := next(events))["event"] != "done":
        free += (
            [gpu["memory_free_mib"] for gpu in event["gpus"]] if event["event"] == "memory" else []
        )
    assert (answers, min(free)) == ({2, 3}, 390)


@pytest.fixture
def hub(director):
    fake = FakeHub()
    with listening(fake.answer) as fake.server, listening(fake.answer_for_file) as fake.file_server:
        director.variables["HF_ENDPOINT"] = fake.server.url
        yield fake


def test_sources_and_installed_models_join_the_repository(director, hub):
    files = minilm_repository(director.prefix)
    hub.push(files)
    write_tree(director.root / "beside", python_model("near", "x * 2"))
    profiles = {"p": {"a": ["hubbed", "minilm", "whole"]}, "q": {"a": ["later"]}}
    sources = ["hubbed=hf://org/repo", "beside"]
    director.describe({"a": []}, profiles, ensemble("whole", "near"), sources=sources).up()
    director.command("load", "p")
    director.command("load", "p", TRITON_MODEL_REPO=director.repository)
    embed = director.openai().embeddings.create
    vectors = [
        embed(model=name, input="hello").data[0].embedding for name in ("org/repo", "minilm")
    ]
    assert cosine(*vectors) > 0.999
    assert [path.name for path in director.repository.iterdir()] == ["whole"]

    with director.under_load("whole") as answers:
        (director.root / "beside/near/1/model.py").write_text(python_code("x * 3"))
        assert stale(director) == ["near", "whole"]
        director.command("load", "p")
    assert answers == {2, 3}

    first = director.held("a")["hubbed"]["sha256"]
    hub.push(files | {"config.json": files["config.json"].replace("512", "256")})
    director.command("load", "p")
    assert director.held("a")["hubbed"]["sha256"] == first
    assert "hubbed on a: updating" in director.command("load", "p", "--update").stderr
    assert director.held("a")["hubbed"]["sha256"] != first

    revisions, hub.repositories["org/repo"] = hub.repositories["org/repo"], {}
    assert "hf://org/repo" in director.command("load", "p", "--update", status=1).stderr
    director.command("load", "p")
    hub.repositories["org/repo"] = revisions

    # A source is added with no restart, and one that fails harms no other.
    director.edit('"beside"', '"beside", "later=hf://org/absent"')
    assert "later=hf://org/absent: " in director.command("load", "q", status=1).stderr
    assert "The source later=hf://org/absent: " in director.command("status").stdout
    director.edit("hf://org/absent", "beside/near")
    director.command("load", "q")
    assert director.answers("later") == [3, 6]

    # The user's own model wins, and a source that vanishes leaves the rest answering.
    write_tree(director.repository, python_model("later", "x * 9"))
    director.command("load", "q")
    assert director.answers("later") == [9, 18]
    shutil.rmtree(director.root / "beside")
    assert json.loads(director.command("status", "--json").stdout)["healthy"]


def test_a_restart_needs_no_network_and_serves_what_a_source_now_has(director, hub):
    hub.push(minilm_repository(director.prefix))
    source = write_tree(director.root / "beside", python_model("near", "x * 2"))
    sources, profiles = ["hf://org/repo", "beside/near"], {"p": {"a": ["repo", "near"]}}
    director.describe({"a": []}, profiles, sources=sources, installed=False).up().command(
        "load", "p"
    )
    assert sorted(entry["name"] for entry in director.client.index()) == ["near", "repo"]
    director.running.child.terminate()
    director.running.child.wait(60)
    hub.repositories["org/repo"].clear()
    (source / "near/1/model.py").write_text(python_code("x * 3"))
    director.up()
    wait_for(lambda: director.client.is_ready() and director.answers("near") == [3, 6])
    assert {one["state"] for one in director.client.call("/director/status")["sources"]} == {
        "ready"
    }
