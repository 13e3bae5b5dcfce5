"""`models verify` on everything that the store holds, and the repair that it names."""

import json
import shutil

import pytest

from support import write_tree
from support.remotes import Reply
from support.running import Runner
from support.samples import as_bytes, ensemble, model


def corrupt(file):
    file.chmod(0o644)
    file.write_bytes(file.read_bytes()[::-1])


def blob(user, content):
    files = (user.state / ".store/files").iterdir()
    return next(file for file in files if file.read_text() == content)


def damage(user, *arguments, status=1):
    return json.loads(user.run("models", "verify", "--json", *arguments, status=status).stdout)


def repair(user, status=0):
    return user.run("models", "verify", "--repair", status=status)


@pytest.mark.slow
def test_what_run_fetched(triton_env, scratch, hub):
    hub.push(as_bytes(model(5)))
    with Runner(triton_env, scratch, HF_ENDPOINT=hub.server.url) as host:
        host.up("hf://org/repo").end()
        hub.push(as_bytes(model(7)))
        (file,) = scratch.glob(".local/share/triton-runtime/run/*/repo/1/model.py")
        corrupt(file)
        lines = host.run("triton-runtime", "models", "verify", status=1).stdout.splitlines()
        assert lines[0] == f"{file}: changed"
        fix = lines[1].removeprefix("Verified 1 model: 1 damaged. Run ").removesuffix(".")
        assert host.run(*fix.split()).stdout == "Verified 1 model: no damage.\n"
        host.up("hf://org/repo")
        assert host.answers("repo") == [5, 10]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_another_repository(user, hub, is_deleted):
    hub.push(model(2, w="weights"))
    other = user.root / "other"
    user.add("m", "hf://org/repo", TRITON_MODEL_REPOSITORY=other)
    if is_deleted:
        shutil.rmtree(other)
    assert damage(user, status=0)["models"] == ["m"]
    corrupt(file := blob(user, "weights"))
    for names in ([], ["m"]):
        (found,) = damage(user, *names)["damage"]
        path = file if is_deleted else other / "m/1/w.bin"
        assert (found["model"], found["path"], found["problem"]) == ("m", str(path), "changed")
        assert found["repository"] == str(other)
    repair(user)
    assert path.read_text() == "weights"
    assert other.exists() != is_deleted


@pytest.mark.parametrize("harm", [corrupt, lambda file: file.unlink()])
def test_an_earlier_generation_is_fetched_at_its_commit(user, hub, harm):
    for weights in ("first", "second"):
        hub.push(ensemble(a=2, b=3) | {"b/1/w.bin": weights})
        user.add("m", "hf://org/repo")
    harm(blob(user, "first"))
    assert "It is 1/w.bin in the earlier generation" in user.verify(status=1).stdout
    assert "is damaged" in user.run("models", "rollback", "m", status=1).stderr
    repair(user)
    assert user.read("b/1/w.bin") == "second"
    user.run("models", "rollback", "m")
    assert user.read("b/1/w.bin") == "first"


def test_history_is_forgotten_only_when_its_source_has_lost_it(user, hub):
    hub.push(model(2, w="first"))
    user.add("m", "hf://org/repo")
    for weights in ("second", "third"):
        user.add("m", write_tree(user.root / "source", model(2, w=weights)))
    for weights in ("first", "second"):
        corrupt(blob(user, weights))
    hub.server.fault = lambda *_: Reply(403)
    result = repair(user, status=1)
    assert "a rollback cannot return to that" in result.stderr
    assert "Try again when the source answers" in result.stdout
    hub.server.fault = None
    repair(user)
    user.run("models", "rollback", "m")
    assert user.read("m/1/w.bin") == "first"


def test_a_model_whose_source_has_changed_is_not_replaced(user):
    user.add("m", write_tree(user.root / "source", model(2, w="first")))
    write_tree(user.root / "source", model(2, w="second"))
    corrupt(blob(user, "first"))
    assert "models add m SOURCE" in repair(user, status=1).stdout
    assert user.read("m/1/w.bin") == "tsrif"
    user.add("m", user.root / "source")
    repair(user)


def test_a_manifest_a_file_of_no_model_and_a_ledger(user):
    user.add("gone", write_tree(user.root / "gone", model(2, w="unused")))
    user.run("models", "remove", "gone")
    sha256 = user.add("m", write_tree(user.root / "source", model(3))).stdout.strip()
    corrupt(stray := blob(user, "unused"))
    corrupt(manifest := user.state / f".store/manifests/{sha256}.json")
    found = {(one["model"], one["path"]) for one in damage(user)["damage"]}
    assert found == {("m", str(manifest)), (None, str(stray))}
    repair(user)

    write_tree(user.state, {".store/repositories/other/models.json": "{"})
    assert "other/models.json: unreadable" in user.verify(status=1).stdout
