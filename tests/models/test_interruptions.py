"""The promise: after a kill or an error at any step, the old model or the new one is whole."""

import errno
import itertools
import shutil

import pytest

from support import run, write_tree
from support.commands import User, contents
from support.interruptions import call, interrupted
from support.samples import as_bytes, cache_snapshot, ensemble, model, noise, under

pytestmark = pytest.mark.slow

OLD, NEW = under("m", model(2, w="same")), under("m", model(3, w="same"))
MIGRATE = {"TRITON_PUBLISH_MIGRATE_TARGET_DIR": 1}
REPLACE = {"TRITON_PUBLISH_STRATEGY": "replace-dir"}


def add_all(user, *trees):
    for number, tree in enumerate(trees):
        assert call(user, "models", "add", "m", write_tree(user.root / f"v{number}", tree)) == 0


def updating_an_ensemble(user):
    cache = user.root / ".cache/huggingface/hub"
    user.variables |= {
        "TRITON_MODEL": "m",
        "TRITON_MODEL_ID": "org/repo",
        "TRITON_MODEL_SOURCES": "hf-cache",
    }
    old, new = ensemble(a=2), ensemble(a=3, b=4)
    cache_snapshot(cache, "a" * 40, old, age=1)
    assert call(user, "resolve-model") == 0
    cache_snapshot(cache, "b" * 40, new)
    # A new step arrives first, and does nothing until the ensemble and its other steps change.
    return ["resolve-model"], [old, old | under("b", model(4)), new]


def adding(user):
    return ["models", "add", "m", write_tree(user.root / "new", NEW)], [{}, NEW]


def replacing_a_directory(user):
    user.variables |= REPLACE
    add_all(user, OLD)
    return adding(user)[0], [OLD, NEW]


def migrating(user):
    user.variables |= MIGRATE
    write_tree(user.repository, OLD)
    return adding(user)[0], [OLD, NEW]


def rolling_back(user):
    add_all(user, under("m", model(1)), OLD, NEW)
    return ["models", "rollback", "m"], [NEW, OLD]


def collecting(user):
    add_all(user, under("m", model(1)), OLD, NEW)
    return ["models", "gc"], [NEW]


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("fault", ["kill", errno.ENOSPC, errno.EIO])
@pytest.mark.parametrize(
    "scenario",
    [updating_an_ensemble, adding, replacing_a_directory, migrating, rolling_back, collecting],
)
def test_a_fault_at_any_step(fast, scenario, fault):
    user = User(fast / "user")
    arguments, states = scenario(user)
    run("cp", "-a", user.root, fast / "start")
    seen = []
    for step in itertools.count():
        was_interrupted = interrupted(user, arguments, step, fault)
        assert user.published() in map(as_bytes, states), step
        seen.append(user.published())
        assert call(user, "models", "verify") == 0, step
        # A rollback that got to its end must not be repeated.
        (ledger,) = list(user.state.glob(".store/repositories/*/models.json")) or [None]
        is_done = (
            scenario is rolling_back
            and seen[-1] == as_bytes(OLD)
            and b"inode" not in ledger.read_bytes()
        )
        assert is_done or call(user, *arguments) == 0, step
        assert user.published() == as_bytes(states[-1]), step
        assert call(user, "models", "gc", "--keep=0") == 0, step
        assert call(user, "models", "verify") == 0, step
        stored = contents(user.state / ".store/files") | contents(user.state / ".published")
        assert set(stored.values()) == set(user.published().values()), step
        if scenario is migrating:
            assert [contents(path) for path in user.state.glob(".set-aside/*")] == [
                as_bytes(model(2, w="same"))
            ]
        if not was_interrupted:
            break
        shutil.rmtree(user.root)
        run("cp", "-a", fast / "start", user.root)
    assert step > 20
    assert all(state in seen for state in map(as_bytes, states))


def test_resolvers_race_each_other_and_gc(user, bucket, proxy):
    other = User(user.root, **user.variables | {"TRITON_MODEL_REPOSITORY": user.root / "other"})
    other.repository = user.root / "other"
    for round_ in range(2, 6):
        files = ensemble(a=round_, b=1) | {"a/1/w.bin": noise(2**20, round_ % 2)}
        bucket.put(files)
        proxy.requests.clear()
        racers = [
            user.start("models", "gc", "--keep=0"),
            *(
                user.start("resolve-model", TRITON_MODEL="m", TRITON_MODEL_ID=f"id/{n}")
                for n in range(3)
            ),
            other.start("resolve-model", TRITON_MODEL="m"),
            user.start("models", "gc", "--keep=0"),
            user.start("resolve-model", TRITON_MODEL="a"),
            user.start("models", "verify"),
        ]
        assert not any("warning" in racer.finish().stderr for racer in racers)
        for each in (user, other):
            assert each.published() == as_bytes(files)
            each.verify()
        assert 1 <= len(proxy.downloads("a/1/model.py")) <= 2
