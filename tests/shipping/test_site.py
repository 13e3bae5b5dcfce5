"""A host's releases: keys, dates, rollbacks, pruning, and what an interruption leaves."""

import errno
import itertools
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from support import SAMPLES, run
from support.bundles import WEIGHTS, Operator, add_to_store, make_keys
from support.interruptions import call, interrupted
from support.nix import nix
from triton_runtime.base.files import locked_directory

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*use of fork")]


@pytest.fixture
def operator(tmp_path, scratch):
    return Operator(tmp_path / "a dir", scratch / "the store")


def make(operator, *texts):
    """A bundle of each name, a day apart. They share a package."""
    shared = add_to_store(operator.root / "shared", {"lib/big": WEIGHTS[::-1]})
    for day, text in enumerate(texts, 1):
        operator.create(text, shared, operator.package(text), "--date", f"2026-01-{day:02}")


def served(operator):
    """Read through the profile and each link, with no mount."""
    generation = (operator.profile.parent / operator.profile.readlink()).readlink()
    programs = Path(f"{operator.store}{generation}/bin").readlink()
    assert Path(f"{operator.store}{programs.parent}/share/weights").read_bytes() == WEIGHTS
    return Path(f"{operator.store}{programs}/triton-serve").read_text()


def leftovers(operator):
    return list(operator.store.glob("nix/**/.*"))


def require_sound(store):
    """As Nix sees it. It mends what it can, and says so."""
    said = nix("nix-store", "--verify", "--check-contents", store=store).stderr
    assert "disappeared" not in said


def test_the_key_is_recorded_and_can_be_changed(operator, tmp_path):
    make(operator, "one", "two")
    assert "Give the public one with --trust" in operator.ask("install", "one", status=1)
    operator.install("one")
    first = operator.public.read_text()
    operator.ask("install", operator.root / "two")
    assert (served(operator), operator.ask("list")["key"]) == ("two", first)

    operator.secret, operator.public = make_keys(tmp_path / "next", "release-2")
    operator.create("three", operator.package("three"))
    assert "trust is release-1" in operator.ask("install", operator.root / "three", status=1)
    assert "trusts release-2 in place of release-1" in operator.install("three").stderr
    operator.ask("rollback")
    assert "trust is release-2" in operator.ask("install", operator.root / "one", status=1)
    assert served(operator) == "two"


def test_an_older_bundle_is_refused_unless_asked_for(operator):
    make(operator, "one", "two")
    operator.install("two")
    assert "give --allow-older" in operator.install("one", status=1).stderr
    assert len(list(operator.store.glob("nix/store/*-small-*"))) == 1
    operator.install("one", "--allow-older")
    assert served(operator) == "one"
    undated, trust = SAMPLES / "bundle-1.bundle", SAMPLES / "bundle-1.public"
    assert "has no date" in operator.install(undated, trust=trust, status=1).stderr
    assert served(operator) == "one"
    operator.install(undated, "--allow-older", trust=trust)
    assert "2026-01-31T12" in operator.create("c", "--date=today", status=2).stderr


def test_rolling_back_and_forward(operator):
    make(operator, "one", "two", "three")
    assert "has no release" in operator.ask("rollback", status=1)
    operator.install("one")
    assert "no earlier release" in operator.ask("rollback", status=1)
    operator.install("two")
    operator.ask("rollback")
    operator.install("three")
    assert (operator.ask("rollback")["generation"], served(operator)) == (3, "one")
    assert "no generation 9" in operator.ask("rollback", "9", status=1)
    operator.ask("rollback", "2")
    listed = [(one["bundle"], one["current"]) for one in operator.ask("list")["releases"]]
    assert listed == [("one", False), ("two", True), ("one", False), ("three", False)]
    text = operator.run("bundle", "list", "--store", operator.store).stdout
    assert re.search(r"\n2 .* 2026-01-02T00:00:00Z +two +current", text)


def test_prune_keeps_what_is_current_or_is_needed_by_others(operator):
    make(operator, "one", "two", "three", "four")
    for name in ("one", "two", "three", "four"):
        operator.install(name)
    others = nix("nix-store", "--add", operator.public, store=operator.store).stdout.strip()
    link = operator.store / "nix/var/nix/profiles/other"
    nix("nix-env", "--profile", link, "--set", operator.package("one"), store=operator.store)

    gone = operator.ask("prune")
    assert gone["generations"] == [1, 2]
    assert [path for path in gone["paths"] if "small" in path] == [str(operator.package("two"))]
    assert gone["freed_bytes"] > len(WEIGHTS)
    assert not any(Path(f"{operator.store}{path}").exists() for path in gone["paths"])
    assert Path(f"{operator.store}{others}").exists()
    assert operator.ask("prune")["paths"] == []
    operator.ask("rollback")
    assert (operator.ask("prune", "--keep=0")["generations"], served(operator)) == ([4], "three")
    require_sound(operator.store)


def test_a_nix_that_comes_later_keeps_the_release(operator):
    make(operator, "one")
    elsewhere = operator.root / "profile"
    operator.install("one", "--profile", elsewhere)
    assert "0 store paths deleted" in nix("nix-store", "--gc", store=operator.store).stdout
    require_sound(operator.store)
    elsewhere.with_name("profile-1-link").unlink()
    assert "3 store paths deleted" in nix("nix-store", "--gc", store=operator.store).stdout


def test_the_hosts_own_nix_adds_and_deletes(operator, triton_env):
    """In a store that holds only the commands."""
    make(operator, "one", "two")
    nix("nix", "copy", "--no-check-sigs", "--to", operator.store, triton_env)
    mount = ("bwrap", "--dev-bind", "/", "/", "--bind", operator.store / "nix", "/nix")
    command = (*mount, triton_env / "bin/triton-runtime", "bundle")
    options = {"env": operator.environment(), "cwd": operator.root}
    run(*command, "install", "one", "--trust", operator.public, **options)
    run(*command, "install", "two", **options)
    assert (
        len(json.loads(run(*command, "prune", "--keep=0", "--json", **options).stdout)["paths"])
        == 2
    )
    assert served(operator) == "two"
    assert list(operator.root.glob(".cache/*/.*")) == []
    require_sound(operator.store)


def test_the_order_of_syncs_and_renames(operator, tmp_path):
    make(operator, "one", "two")
    operator.install("one")
    calls = "trace=write,pwrite64,fsync,fdatasync,syncfs,rename,renameat,renameat2,symlink"
    tracing = ("strace", "-f", "-y", "-e", calls, "-o", tmp_path / "trace")
    command = (sys.executable, "-m", "triton_runtime", "bundle", "install", operator.root / "two")
    run(*tracing, *command, "--store", operator.store, env=operator.environment())
    steps = {
        "write a package": r"(write|symlink)\(.*/\.triton-draft-",
        "flush all": r"syncfs\(",
        "name a package": r"rename.*/\.triton-draft-",
        "flush the store's names": r"fsync\(.*/nix/store>",
        "register": r"pwrite64\(.*/db\.sqlite",
        "record": r"rename.*/triton\.json",
        "link a generation": r"symlink\(\"/nix/store.*-link",
        "flush the profile's names": r"fsync\(.*/profiles>",
        "switch": r"rename.*/profiles/triton\"",
    }
    lines = (tmp_path / "trace").read_text().splitlines()
    taken = (name for line in lines for name, sign in steps.items() if re.search(sign, line))
    assert [name for name, _ in itertools.groupby(taken)] == [
        *("write a package", "flush all", "name a package", "flush the store's names"),
        *("register", "flush all", "record", "flush the profile's names"),
        *("link a generation", "flush the profile's names", "switch", "flush the profile's names"),
    ]


@pytest.mark.parametrize("fault", ["kill", errno.ENOSPC])
@pytest.mark.parametrize(
    ("command", "after"), [("install", "three"), ("rollback", "one"), ("prune", "two")]
)
def test_a_fault_at_any_step_leaves_a_whole_release(tmp_path, fast, command, after, fault):
    operator = Operator(tmp_path, fast / "store")
    make(operator, "one", "two", "three")
    for name in ("one", "two"):
        operator.install(name)
    shutil.copytree(operator.store, fast / "before", symlinks=True)
    own = {"install": [operator.root / "three"], "rollback": ["1"], "prune": ["--keep=0"]}[command]
    arguments = ["bundle", command, *own, "--store", operator.store]
    seen, ends = set(), set()
    for step in itertools.count():
        was_interrupted = interrupted(operator, arguments, step, fault)
        seen.add(served(operator))
        assert call(operator, *arguments) == 0
        assert (served(operator), leftovers(operator)) == (after, [])
        ends.add(tuple(sorted(os.listdir(operator.store / "nix/store"))))  # noqa: PTH208
        if not was_interrupted:
            break
        shutil.rmtree(operator.store)
        shutil.copytree(fast / "before", operator.store, symlinks=True)
    assert (seen, len(ends)) == ({"two", after}, 1)
    assert step > 5


def test_installs_at_once_take_turns(operator):
    names = [f"v{number}" for number in range(6)]
    make(operator, *names)
    flags = ("--trust", operator.public, "--store", operator.store)
    started = [operator.start("bundle", "install", operator.root / name, *flags) for name in names]
    for result in (one.finish(None) for one in started):
        assert result.status == 0 or "--allow-older" in result.stderr
    assert (served(operator), leftovers(operator)) == (names[-1], [])
    require_sound(operator.store)


def test_a_killed_create_leaves_nothing_for_long(operator):
    arguments = ["bundle", "create", operator.root / "b", operator.package("one")]
    arguments += ["--key", operator.secret]

    def scratch():
        return list(operator.root.rglob(".triton-scratch-*/held"))

    step = 0
    while len({path.parents[1] for path in scratch()}) < 2:
        assert interrupted(operator, arguments, step := step + 3, "kill")
    assert not (operator.root / "b").exists()
    operator.run(*arguments)
    assert scratch() == []


def test_format_1_of_the_receipts_is_read(operator):
    make(operator, "one")
    operator.install(SAMPLES / "bundle-1.bundle", trust=SAMPLES / "bundle-1.public")
    shutil.copy(SAMPLES / "profile-receipts-1.json", f"{operator.profile}.json")
    listed = operator.ask("list")
    assert listed["key"] == (SAMPLES / "bundle-1.public").read_text().strip()
    assert listed["releases"][0]["models"] == ["identity_fp32"]


def test_prune_keeps_a_release_that_a_server_out_of_sight_has_locked(operator):
    make(operator, "one", "two")
    operator.install("one")
    old = operator.ask("list")["releases"][0]["release"]
    operator.install("two")
    with locked_directory(operator.store / old.lstrip("/")):
        assert operator.ask("prune", "--keep=0")["generations"] == []
    assert operator.ask("prune", "--keep=0")["generations"] == [1]
