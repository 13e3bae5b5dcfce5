import errno
import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from support import SAMPLES, snapshot, write_tree
from triton_runtime.models.store.shelf import Directory, File, Link, Shelf

pytestmark = pytest.mark.slow

WRITES = {"os.chmod", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink", "open"}


def tree(text):
    return {"config": File(text.encode()), "1": Directory(), "1/data": File(text.encode())}


def sync(root, **contents):
    shelf = Shelf(root / "models")
    with shelf.lock():
        shelf.sync(contents)


def served(root):
    """Each entry's text. It fails on a torn, dangling or temporary one."""
    found = {}
    for entry in (root / "models").iterdir():
        found[entry.name] = (entry / "config").read_text()
        assert (entry / "1/data").read_text() == found[entry.name]
    return found


def generations(root):
    return [path for path in root.glob(".assembled/v1/models/generations/*/*-*") if path.is_dir()]


def test_a_rerun_writes_nothing(tmp_path):
    sync(tmp_path, a=tree("1"))
    before = snapshot(tmp_path)
    sync(tmp_path, a=tree("1"))
    assert snapshot(tmp_path) == before


def test_a_rollback_is_a_new_directory_behind_the_same_entry(tmp_path):
    seen = []
    for text in "1212":
        sync(tmp_path, a=tree(text))
        seen.append(((tmp_path / "models/a").lstat().st_ino, (tmp_path / "models/a").resolve()))
    assert len({entry for entry, _ in seen}) == 1
    assert len({directory for _, directory in seen}) == 4
    assert len(generations(tmp_path)) == 2
    assert not (tmp_path / "models/a/config").stat().st_mode & 0o222


def test_entries_of_others_stay(tmp_path, caplog):
    theirs = {"a/config": "theirs", "link": Path("/nowhere"), "notes.txt": "theirs"}
    before = snapshot(write_tree(tmp_path / "models", theirs))
    sync(tmp_path, a=tree("ours"), link=tree("ours"), b=tree("ours"))
    assert "hides the installed a" in caplog.text
    sync(tmp_path)
    assert snapshot(tmp_path / "models") == before
    assert generations(tmp_path) == []


def test_removal_spares_link_targets_and_files_added_by_hand(tmp_path, caplog):
    weights = write_tree(tmp_path / "weights", {"w": "w"})
    sync(tmp_path, a={"weights": Link(weights)}, b=weights)
    write_tree(tmp_path / "models/a", {"2/model.py": "mine"})
    added = (tmp_path / "models/a/2/model.py").resolve()
    sync(tmp_path)
    assert list((tmp_path / "models").iterdir()) == []
    assert (added.read_text(), (weights / "w").read_text()) == ("mine", "w")
    assert str(added.parents[1]) in caplog.text


@pytest.mark.parametrize("lost", ["models", ".assembled", "models/a/1"])
def test_a_partly_deleted_cache_is_repaired(tmp_path, lost):
    sync(tmp_path, a=tree("1"), b=tree("1"))
    shutil.rmtree(tmp_path / lost)
    sync(tmp_path, a=tree("1"))
    assert served(tmp_path) == {"a": "1"}


def test_a_moved_cache_is_still_ours(tmp_path):
    sync(tmp_path / "old", a=tree("1"), b=tree("1"))
    (tmp_path / "old").rename(tmp_path / "new")
    sync(tmp_path / "new", a=tree("2"))
    assert served(tmp_path / "new") == {"a": "2"}


def test_format_1_is_still_ours(tmp_path):
    sample = json.loads((SAMPLES / "assembled-1.json").read_text())
    write_tree(tmp_path, sample["files"] | {k: Path(v) for k, v in sample["links"].items()})
    assert served(tmp_path) == {"a": "1"}
    sync(tmp_path)
    assert served(tmp_path) == {}
    assert generations(tmp_path) == []


def die():
    os._exit(1)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def interrupted(action, step, fault):
    """Run `action` in a child that meets `fault` at one file operation. False if it has fewer."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] != 0
    steps = itertools.count()
    sys.addaudithook(lambda event, _: event in WRITES and next(steps) == step and fault())
    try:
        action()
    finally:
        os._exit(int(next(steps) > step))


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("fault", [die, fill_the_disk])
def test_a_fault_at_any_step_leaves_whole_entries_and_a_rerun_recovers(tmp_path, fault):
    wanted = {"changed": tree("new"), "added": tree("new")}
    for step in itertools.count():
        root = tmp_path / str(step)
        sync(root, changed=tree("older"))
        sync(root, changed=tree("old"), dropped=tree("old"))
        if not interrupted(lambda root=root: sync(root, **wanted), step, fault):
            break
        assert served(root)["changed"] in ("old", "new")
        sync(root, **wanted)
        assert served(root) == {"changed": "new", "added": "new"}
        sync(root)
        assert generations(root) == []
    assert step > 30
