"""Editing the file of a running director, restarting it, and filling its memory."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import CHECKOUT, echo, python_model, run, wait_for, write_tree
from support.directors import plain
from support.gpus import gpu_model, small_cards
from support.nix import build, last_path
from triton_runtime.host import processes
from triton_runtime.host.releases import StartedFrom

pytestmark = pytest.mark.slow

PROFILES = {"used": {"a": ["m"]}, "spare": {"a": ["n"]}, "unused": {"a": ["m", "n"]}}


def status(director):
    return director.client.call("/director/status")


def test_a_typo_is_reported_and_stops_nothing_from_coming_back(director):
    director.describe({"a": []}, PROFILES, *plain("m", "n")).up().command("load", "used")
    good, defaults = director.file.read_text(), "config/triton-defaults.env"
    typos = [
        ({"director.toml": good.replace('["m", "n"]', '["m", "n]')}, "director.toml:11: "),
        ({"director.toml": good + 'aa = ["m"]\n'}, "profiles.unused.aa: there is no such"),
        ({"director.toml": good, defaults: "TRITON_LOG_VERBOSE=loud"}, "TRITON_LOG_VERBOSE is"),
    ]
    for files, fault in typos:
        write_tree(director.root, files)
        assert fault in director.command("check", director.file, status=1).stderr
        processes.kill([director.part("a"), director.triton("a"), director.part(director.file)])
        wait_for(lambda: director.answers("m") and director.client.is_ready())
        assert fault in director.command("status").stdout
        assert fault in director.command("load", "spare").stderr
        director.command("unload", "spare")
        if defaults not in files:
            assert fault in director.command("load", "unused", status=1).stderr
        assert fault in director.command("restart", status=1).stderr
    assert "The last good file stays in use" in director.running.log
    assert (director.root / "state/last-good.json").stat().st_mode & 0o077 == 0
    (director.root / defaults).unlink()
    assert status(director)["file_problem"] is None


def test_a_restart_applies_an_instances_own_flags_and_variables_and_fails_no_request(director):
    factor = python_model("own", "x * float(os.environ.get('FACTOR', 1))", "import os")
    profiles = {"p": {"a": ["own", "shared"], "b": ["shared", "minilm"]}}
    director.describe({"a": [], "b": []}, profiles, factor, *plain("shared"), sockets="s").up()
    director.command("load", "p")
    director.edit("[instances.a]", '[instances.a]\nflags = ["--id", "$a b"]\nenv = { FACTOR = 4 }')
    before, router = director.instances(), status(director)["router"]["pid"]
    embed = director.openai().embeddings.create
    with director.under_load("own", "shared") as answers, ThreadPoolExecutor() as pool:
        restarting = pool.submit(director.command, "restart")
        while not restarting.done():
            assert len(embed(model="minilm", input="a").data[0].embedding) == 384
    said = restarting.result().stderr
    assert said.index("own on a: ready") < said.index("shared on b: restarting")
    assert (answers, status(director)["router"]["pid"]) == ({1, 4}, router)
    assert all(one["pid"] != before[name]["pid"] for name, one in director.instances().items())
    assert ["$a b" in director.triton(name).cmdline() for name in "ab"] == [True, False]
    assert "FACTOR" not in director.triton("b").environ()

    # An instance that does not come back whole stops the restart.
    untouched = director.triton("b")
    write_tree(director.repository, python_model("own", "x", "raise ValueError('a bad edit')"))
    assert "a bad edit" in director.command("restart", status=1).stderr
    assert director.triton("b") == untouched


def test_a_restart_moves_every_part_to_the_installed_release(director, triton_env):
    text = """with import {} {{ }}; {{ next = mkEnv {{
        paths = [ triton-server triton-python-backend ];
    }}; }}"""
    file = write_tree(director.root, {"next.nix": text.format(CHECKOUT)}) / "next.nix"
    newer = last_path(build("--file", file, "next", link=director.root / "result"))
    director.prefix = director.root / "profile"
    director.prefix.symlink_to(triton_env)
    director.describe({"a": [], "b": []}, PROFILES, *plain("m", "n")).up().command("load", "used")
    assert director.command("status").stdout.endswith(f"Release {triton_env}\n")

    run("ln", "-sfn", newer, director.prefix)
    assert (
        f"Installed is {newer}. triton-runtime director restart"
        in director.command("status").stdout
    )
    director.command("restart")
    found = json.loads(director.command("status", "--json").stdout)
    assert {part["release"] for part in (found["router"], *found["instances"])} == {str(newer)}
    assert director.answers("m") == [1, 2]
    # What `bundle prune` sees, and so keeps.
    parts = director.running.process, director.part(director.file)
    assert [StartedFrom.of(part).release for part in parts] == [str(triton_env), str(newer)]


def test_a_demand_unloads_the_least_recently_used_that_no_profile_holds(director):
    small_cards(director, 1)
    sizes = {"held": 300, "first": 300, "second": 300, "third": 300, "double": 600, "vast": 800}
    for name, mib in sizes.items():
        gpu_model(director, name, mib, "x + (time.sleep(float(x.flat[0])) or 0)")
    director.describe({"a": [0]}, {"p": {"a": ["held"]}}, load_on_demand=True).up()
    director.command("load", "p")

    def after(*models):
        assert [echo(director.client, model, [0]) for model in models] == [[0]] * len(models)
        return director.loaded()["a"]

    assert after("first", "second", "first", "third") == ["first", "held", "third"]
    code, said = director.ask("/v2/models/vast/infer", {})
    assert (code, "too little for vast" in said) == (503, True)
    assert after() == ["first", "held", "third"], "nothing goes for what could never fit"

    # The oldest is in the middle of an answer, and is waited for.
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(echo, director.client, "first", [4])
        time.sleep(0.5)
        assert after("double") == ["double", "held"]
        assert slow.result() == [4]
        crowd = pool.map(
            lambda model: echo(director.client, model, [0]), ["first", "second", "third"] * 2
        )
        assert list(crowd) == [[0]] * 6
    assert status(director)["healthy"]
