"""What the resolver does with a model once it has one."""

import fcntl
import hashlib
import json
import shutil
import time
from functools import partial

import onnx
import pytest

from support import snapshot, vector_config, write_tree
from support.commands import contents
from support.faults import WEIGHTS, forbid_weights, lose_onnx
from support.remotes import Reply
from support.samples import ensemble, model, onnx_files, under


def test_the_content_hash_is_as_documented(user):
    write_tree(user.repository / "m", model(2) | {"1/__pycache__/x.pyc": "litter"})
    user.resolve()
    entries = [{"path": "1", "type": "directory"}]
    for path, text in sorted(model(2).items()):
        digest = hashlib.sha256(text.encode()).hexdigest()
        entries.append({"path": path, "sha256": digest, "size": len(text), "type": "file"})
    expected = hashlib.sha256(json.dumps(entries, separators=(",", ":")).encode()).hexdigest()
    found = user.provenance()
    assert time.strptime(found.pop("recorded_at"), "%Y-%m-%dT%H:%M:%SZ")
    assert found == {
        "format": 1,
        "source": "local",
        "source_identity": str(user.repository / "m"),
        "requested_revision": None,
        "resolved_revision": None,
        "remote_manifest_sha": None,
        "local_manifest_sha": expected,
        "resolved_repository": str(user.repository),
        "resolved_path": str(user.repository / "m"),
        "backends_detected": ["python"],
        "versions": [1],
    }
    assert user.add("copy", user.repository / "m").stdout.strip() == expected
    assert {path.stat().st_mode & 0o777 for path in user.state.glob("*.env")} == {0o600}


def test_only_the_expected_hash_is_accepted(user, bucket, proxy):
    bucket.put(under("m", model(2)))
    assert (
        "but TRITON_MODEL_SHA256 is" in user.resolve(status=1, TRITON_MODEL_SHA256="0" * 64).stderr
    )
    assert user.published() == {}
    user.resolve()
    pinned = user.provenance()["local_manifest_sha"]
    bucket.put(under("m", model(3)))
    proxy.requests.clear()
    user.resolve(TRITON_MODEL_SHA256=f" sha256:{pinned.upper()}")
    assert proxy.requests == []
    user.resolve(status=1, TRITON_MODEL_SHA256="0" * 64)
    user.add("m", f"{bucket.url}/m", status=1, TRITON_MODEL_SHA256=pinned)
    assert "x * 2" in user.read("m/1/model.py")
    assert "Set TRITON_MODEL" in user.resolve("", status=1, TRITON_MODEL_SHA256=pinned).stderr


def test_a_rerun_reads_no_weights_whatever_else_the_store_did(user, bucket, proxy):
    bucket.put(under("m", model(2, w=WEIGHTS)))
    write_tree(user.repository / "mine", model(2, w=WEIGHTS))
    user.resolve("mine", status=1, prepare=forbid_weights)
    for name in ("m", "mine"):
        user.resolve(name)
    user.add("twin", user.repository / "mine")
    bucket.put(under("m", model(3)))
    user.resolve(prepare=forbid_weights)
    user.add("bad", write_tree(user.root / "bad", model("(", w=WEIGHTS)), status=1)
    user.run("models", "gc", "--keep=0")
    proxy.requests.clear()
    before = snapshot(user.state / ".published")
    for name in ("m", "mine", "twin"):
        user.resolve(name, prepare=forbid_weights)
    assert len(proxy.requests) == 1
    assert snapshot(user.state / ".published") == before


def stalling(_request, _answer):
    return Reply(200, b"<", cut_at=0, then="stall")


def test_a_source_that_fails_leaves_the_last_verified_copy(user, bucket, proxy):
    bucket.put(under("m", model(2)) | under("n", model(2)))
    for name in "mn":
        user.resolve(name)
    bucket.put(under("m", model("(")))
    reasons = {
        "1/model.py:": {},
        "SignatureDoesNotMatch": {"AWS_SECRET_ACCESS_KEY": "wrong"},
        "Check the network": {"R2_ENDPOINT_URL": "http://127.0.0.1:1"},
    }
    for reason, variables in reasons.items():
        said = user.resolve(**variables).stderr
        assert reason in said
        assert "warning: m was not updated. Using the last verified copy" in said
        assert user.provenance()["source"] == "r2"
    proxy.fault = stalling
    proxy.requests.clear()
    assert user.run("resolve-model").stderr.count("was not listed in 5 s") == 2
    assert len(proxy.requests) == 1
    assert "x * 2" in user.read("m/1/model.py")


def test_a_local_model_comes_first_and_a_bad_one_is_not_overwritten(user, bucket):
    bucket.put(under("m", model(3)))
    write_tree(user.repository / "m", model(2))
    user.resolve()
    assert user.provenance()["source"] == "local"
    (user.repository / "m/1/model.py").unlink()
    before = snapshot(user.repository)
    assert "Set TRITON_PUBLISH_MIGRATE_TARGET_DIR=1" in user.resolve(status=1).stderr
    assert snapshot(user.repository) == before


def test_the_next_source_gets_its_turn(user, bucket, hub):
    bucket.put(under("m", model("(")))
    hub.push(model(3))
    user.resolve(TRITON_MODEL_ID="org/repo")
    assert user.provenance()["source"] == "hf-hub"


def test_a_step_of_the_users_own_stays(user, bucket):
    bucket.put(ensemble(a=2, b=3))
    write_tree(user.repository / "a", model(9))
    assert "a: using the step that the repository has" in user.resolve().stderr
    assert set(user.models()) == {"m", "b"}
    assert "x * 9" in user.read("a/1/model.py")


def test_the_probe_sees_a_model_before_it_is_published(user, bucket):
    bucket.put(under("m", model(2, w=WEIGHTS)))
    user.variables["TRITON_MODEL_LOADABILITY_CHECK"] = (
        'echo "$TRITON_VALIDATE_MODEL $TRITON_VALIDATE_BACKEND is too big"; '
        'test $(du -sb "$TRITON_VALIDATE_MODEL_DIR" | cut -f1) -lt 500000'
    )
    strict = partial(user.resolve, status=1, TRITON_STRICT_LOADABILITY_CHECK=1)
    assert "status 1: m python is too big" in strict().stderr
    assert user.published() == {}
    result = user.resolve()
    assert "warning: TRITON_MODEL_LOADABILITY_CHECK failed" in result.stderr
    assert "too big" not in result.stdout
    assert "too big" in strict().stderr


def graph_with(tmp_path, edit):
    onnx_files(tmp_path / "graph")
    graph = onnx.load(tmp_path / "graph/model.onnx")
    edit(graph.graph)
    return {"config.pbtxt": vector_config("onnxruntime"), "1/model.onnx": graph.SerializeToString()}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda graph: setattr(graph.node[1], "op_type", "Mull"), "No Op registered for Mull"),
        (lambda graph: graph.ClearField("initializer"), "nothing in its graph produces 'w'"),
        (lambda graph: graph.node.reverse(), None),
    ],
)
def test_deep_validation_refuses_only_what_onnx_runtime_does(user, tmp_path, edit, message):
    import onnxruntime

    file = write_tree(user.repository / "m", graph_with(tmp_path, edit)) / "1/model.onnx"
    if message is None:
        onnxruntime.InferenceSession(file)
        user.resolve()
        return
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        onnxruntime.InferenceSession(file)
    assert message in user.resolve(status=1).stderr
    user.resolve(TRITON_DEEP_VALIDATE=0)


def test_a_missing_validator_warns_or_fails(user, tmp_path):
    write_tree(user.repository / "m", graph_with(tmp_path, lambda _: None))
    assert "It is accepted unchecked" in user.resolve(prepare=lose_onnx).stderr
    said = user.resolve(status=1, prepare=lose_onnx, TRITON_STRICT_DEEP_VALIDATION=1).stderr
    assert "needs the onnx package" in said


def test_an_unknown_torch_format_only_warns(user):
    write_tree(
        user.repository / "m", {"config.pbtxt": vector_config("pytorch"), "1/model.pt": "junk"}
    )
    assert "neither TorchScript nor" in user.resolve().stderr


def test_the_lock_is_waited_for_and_must_be_a_file(user):
    write_tree(user.repository / "m", model(2))
    lock = user.state / user.resolve().stdout.strip().replace(".env", ".lock")
    assert lock.stat().st_mode & 0o777 == 0o600
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        said = user.resolve(status=1, TRITON_RESOLVE_LOCK_TIMEOUT=0.2).stderr
        assert "raise TRITON_RESOLVE_LOCK_TIMEOUT" in said
        waiting = user.start("resolve-model", TRITON_MODEL="m")
    waiting.finish()
    lock.unlink()
    lock.symlink_to(user.root / "victim")
    assert "is not a regular file" in user.resolve(status=1).stderr
    assert not (user.root / "victim").exists()


def test_the_store_outlives_the_cache(user, tmp_path):
    user.variables |= {"TRITON_MODEL_STATE_DIR": "", "TRITON_MODEL_REPOSITORY": ""}
    user.add("m", write_tree(tmp_path / "m", model(2)))
    user.resolve(TRITON_MODEL_ENV_FILE=tmp_path / "etc/my.env")
    assert {path.suffix for path in (tmp_path / "etc").iterdir()} == {".env", ".json", ".lock"}
    shutil.rmtree(user.root / ".cache")
    user.run("resolve-model")
    served = user.root / ".cache/triton-runtime/models/m"
    assert served.resolve().is_relative_to(user.root / ".local/share/triton-runtime")
    assert contents(served) == contents(tmp_path / "m")


def test_bad_settings_are_reported_together(user):
    bad = {
        "TRITON_MODEL_SOURCES": "s3",
        "TRITON_MODEL_SHA256": "abc",
        "TRITON_RESOLVE_NETWORK_TIMEOUT": "15m",
        "TRITON_PUBLISH_STRATEGY": "copy",
    }
    lines = user.resolve(status=1, **bad).stderr.splitlines()
    assert [line.split()[1] for line in lines] == list(bad)
