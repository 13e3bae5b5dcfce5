"""scripts/publish. Flox is not here, so a script in its place records what it is asked."""

import shutil

import pytest

from support import host_environment, run, write_tree
from support.nix import commit_all

FLOX = """#!/bin/sh
echo "$@" >>"$0.calls"
case "$*" in $FLOX_FAILS) exit 1 ;; esac
"""


@pytest.fixture
def clone(repository_copy, tmp_path):
    run("git", "clone", "--quiet", repository_copy, tmp_path / "clone")
    return tmp_path / "clone"


def publish(clone, *arguments, status=0, fails="nothing"):
    flox = write_tree(clone.parent / "bin", {"flox": FLOX}) / "flox"
    flox.chmod(0o755)
    calls = write_tree(flox.parent, {"flox.calls": ""}) / "flox.calls"
    environment = host_environment(FLOX_FAILS=fails)
    environment["PATH"] = f"{flox.parent}:{environment['PATH']}"
    result = run(clone / "scripts/publish", *arguments, env=environment, status=status)
    return result, calls.read_text().splitlines()


def test_it_builds_everything_and_then_publishes_each(clone):
    planned, calls = publish(clone, "--dry-run", "--org", "acme")
    assert calls == []
    _, (login, *calls) = publish(clone, "--org", "acme")
    assert login == "auth status"
    assert planned.stdout.splitlines() == [f"flox {call}" for call in calls]
    assert f"publish --org=acme --dir={clone} triton-server" in calls
    assert "Leaving out triton-tensorrt-backend" in planned.stderr
    assert "tensorrt" not in planned.stdout
    assert "tensorrt" in publish(clone, "--dry-run", "--with-images")[0].stdout
    half = len(calls) // 2
    assert [call.split()[0] for call in calls] == ["build"] * half + ["publish"] * half


def test_a_failed_build_or_login_publishes_nothing(clone):
    _, calls = publish(clone, fails="build*triton-server", status=1)
    assert not [call for call in calls if call.startswith("publish")]
    assert "flox auth login" in publish(clone, fails="auth*", status=1)[0].stderr


@pytest.mark.parametrize(
    ("spoiling", "cause"),
    [
        ("git checkout --detach", "HEAD is detached"),
        ("git checkout -b other", "other has no upstream"),
        ("touch .flox/env/notes", ".flox/env/notes is not committed"),
        (
            "git remote add new .; git config branch.$(git branch --show-current).remote new",
            "on no branch of new",
        ),
    ],
)
def test_what_flox_would_refuse_is_refused_first(clone, spoiling, cause):
    run("sh", "-ec", spoiling, cwd=clone)
    result, calls = publish(clone, status=1)
    assert (cause in result.stderr, calls) == (True, ["auth status"])


def test_changed_code_under_the_same_version_gets_a_warning(clone):
    assert "Raise it" not in publish(clone, "--dry-run")[0].stderr
    commit_all(write_tree(clone, {"stub/new": ""}))
    run("git", "-C", clone, "update-ref", "refs/remotes/origin/pushed", "HEAD")
    assert "Raise it" in publish(clone, "--dry-run")[0].stderr


def test_every_unmet_precondition_is_named(clone):
    (clone / ".flox/pkgs/triton-server.nix").unlink()
    commit_all(clone)
    write_tree(clone, {"nix/new.nix": "{ }"})
    result, calls = publish(clone, status=1)
    for cause in ("nix/new.nix is not committed", "git push", "triton-server.nix is missing"):
        assert cause in result.stderr
    assert calls == ["auth status"]
    run("git", "-C", clone, "remote", "remove", "origin")
    assert "no remote" in publish(clone, "--dry-run", status=1)[0].stderr
    shutil.rmtree(clone / ".git")
    assert "not a git repository" in publish(clone, "--dry-run", status=1)[0].stderr
