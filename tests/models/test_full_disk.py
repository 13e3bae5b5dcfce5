"""The store's commands on a real disk that has no byte left."""

import json
import sys

import pytest

from support import run, write_tree
from support.samples import model, noise

SCRIPT = """
models() {{ {python} -m triton_runtime models "$@"; }}
fill() {{ cat /dev/zero >>{disk}/filler 2>/dev/null || true; }}
free() {{ df --output=avail -B1 {disk} | tail -n 1; }}
{{
  for source in old new; do models add m {root}/$source; done
  models add other {root}/other
}} >&2
{prepare}
fill
models {command} >&2 && echo 0 || echo $?
free
models verify >&2
models list --json
"""
MIB = 2**20


def on_full_disk(user, command, prepare=""):
    """Its status and message, the free bytes after it, and the models."""
    disk = write_tree(user.root / "disk", {})
    for seed, name in enumerate(("old", "new", "other")):
        write_tree(user.root / name, model(1) | {"1/w.bin": noise(3 * MIB) + bytes([seed])})
    places = {"TRITON_MODEL_REPOSITORY": disk / "models", "TRITON_MODEL_STATE_DIR": disk / "state"}
    words = {"command": command, "prepare": prepare.format(disk=disk)}
    script = SCRIPT.format(python=sys.executable, disk=disk, root=user.root, **words)
    small = ("bwrap", "--dev-bind", "/", "/", "--size", str(16 * MIB), "--tmpfs", disk)
    result = run(*small, "bash", "-ec", script, env=user.environment(**places))
    status, free, listed = result.stdout.split("\n", 2)
    models = {one["name"]: one for one in json.loads(listed)["models"]}
    return int(status), result.stderr, int(free), models


WITHOUT_RESERVE = "rm {disk}/state/.store/reserve"


@pytest.mark.parametrize("strategy", ["symlink-store", "replace-dir"])
def test_remove_frees_its_files(user, strategy):
    user.variables["TRITON_PUBLISH_STRATEGY"] = strategy
    status, said, free, models = on_full_disk(user, "remove m")
    assert (status, free > 5 * MIB, list(models)) == (0, True, ["other"]), said


@pytest.mark.parametrize("prepare", ["", WITHOUT_RESERVE])
def test_gc_frees_space_even_in_a_store_with_no_reserve(user, prepare):
    status, said, free, models = on_full_disk(user, "gc --keep 0", prepare)
    assert (status, free > MIB, bool(models["m"]["earlier"])) == (0, True, False), said


def test_a_rollback_is_whole_and_so_is_the_change_after_it(user):
    status, said, _, models = on_full_disk(user, "release m", "fill; models rollback m >&2")
    assert (status, models["m"]["state"], bool(models["m"]["earlier"])) == (0, "published", False)
    assert "m is rolled back" in said


@pytest.mark.parametrize("command", ["rollback m", "remove m"])
def test_with_no_reserve_a_change_is_refused_and_nothing_is_lost(user, command):
    status, said, _, models = on_full_disk(user, command, WITHOUT_RESERVE)
    assert (status, models["m"]["state"], bool(models["m"]["earlier"])) == (1, "published", True)
    assert "is full, so m is not" in said
