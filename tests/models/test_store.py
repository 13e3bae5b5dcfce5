"""`triton-runtime models`, with directories as sources."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import SAMPLES, snapshot, write_tree
from support.commands import User, contents
from support.faults import without_exchange
from support.samples import as_bytes, ensemble, ensemble_config, model, noise, under
from triton_runtime.base.errors import Error
from triton_runtime.models.sources.checksum import Checksum
from triton_runtime.models.sources.listing import MAX_FILES, Listing
from triton_runtime.models.store.origin import Origin


@pytest.fixture(params=["symlink-store", "replace-dir"])
def either(request, user):
    user.variables["TRITON_PUBLISH_STRATEGY"] = request.param
    return user


def add(user, files, name="m", **options):
    source = user.root / "source"
    shutil.rmtree(source, ignore_errors=True)
    return user.add(name, write_tree(source, files), **options)


def blobs(user):
    return set(contents(user.state / ".store/files").values())


def test_a_model_is_published_read_only_in_the_chosen_form(either):
    add(either, model(2, tool="#!/bin/sh"))
    entry = either.repository / "m"
    assert entry.is_symlink() == (either.variables["TRITON_PUBLISH_STRATEGY"] == "symlink-store")
    modes = {path.name: path.stat().st_mode & 0o777 for path in entry.glob("1/*")}
    assert modes == {"model.py": 0o444, "tool.bin": 0o555}
    assert "m     published  " in either.run("models", "list").stdout


def test_a_rollback_holds_until_it_is_released_or_added_over(either, bucket):
    for factor in (2, 3, 4):
        bucket.put(ensemble(a=factor, b=1))
        either.resolve()
    for factor in (3, 2):
        either.run("models", "rollback", "m")
        either.resolve(TRITON_MODEL_SOURCES="r2")
        either.resolve("a")
        assert either.published() == as_bytes(ensemble(a=factor, b=1))
    assert {found["state"] for found in either.models().values()} == {"held"}
    assert "no earlier content" in either.run("models", "rollback", "m", status=1).stderr

    either.run("models", "release", "m")
    either.resolve()
    assert "x * 4" in either.read("a/1/model.py")
    either.run("models", "rollback", "m")
    assert "x * 2" in either.read("a/1/model.py")
    either.add("m", f"{bucket.url}/m")
    assert "x * 4" in either.read("a/1/model.py")
    assert {found["state"] for found in either.models().values()} == {"published"}


def test_verify_names_each_damaged_file(either):
    add(either, model(2, edited="a", lost="b", fine="c"))
    add(either, model(3), "n")
    either.verify()
    version = either.repository / "m/1"
    (version / "edited.bin").chmod(0o644)
    write_tree(version, {"edited.bin": "z", "extra": "", "__pycache__/x.pyc": ""})
    (version / "lost.bin").unlink()
    problems = [("edited.bin", "changed"), ("extra", "added"), ("lost.bin", "missing")]
    assert either.verify(status=1).stdout.splitlines()[:-1] == [
        f"{version}/{n}: {p}" for n, p in problems
    ]
    report = json.loads(either.run("models", "verify", "--json", status=1).stdout)
    assert (report["ok"], report["models"], len(report["damage"])) == (False, ["m", "n"], 3)
    either.run("models", "verify", "n")
    assert "Did you mean n?" in either.run("models", "verify", "nn", status=1).stderr


def test_damage_is_repaired_and_edits_are_kept(either, bucket):
    files = under("m", model(2, w="weights"))
    bucket.put(files)
    either.resolve()
    weights, config = (either.repository / "m" / name for name in ("1/w.bin", "config.pbtxt"))
    before = weights.stat()
    weights.chmod(0o644)
    weights.write_text("weighty")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    config.unlink()
    config.write_text("# my edit")
    assert "m/1/w.bin is damaged" in either.resolve(status=1, TRITON_MODEL_SOURCES="local").stderr
    assert "config.pbtxt: changed since" in either.resolve().stderr
    assert either.published() == as_bytes(files)
    assert "holds changed or added files" in either.run("models", "gc").stderr
    assert b"# my edit" in contents(either.state / ".published").values()


def test_rot_that_leaves_no_trace_is_repaired_after_verify(user):
    add(user, model(2, w="weights"))
    weights, digests = user.repository / "m/1/w.bin", user.state / ".store/digests.json"
    before = weights.stat()
    weights.chmod(0o644)
    weights.write_text("weighty")
    old, new = (f"{s.st_mtime_ns}:{s.st_ctime_ns}" for s in (before, weights.stat()))
    inode = f"file:{before.st_ino}:7:"
    digests.write_text(digests.read_text().replace(inode + old, inode + new))
    user.resolve()
    user.verify(status=1)
    user.add("m", user.root / "source")
    assert user.read("m/1/w.bin") == "weights"


def test_gc_keeps_what_a_rollback_or_another_repository_needs(either):
    other = {"TRITON_MODEL_REPOSITORY": either.root / "other"}
    add(either, model(2, w=noise(100, 0)), **other)
    for number in range(4):
        add(either, model(2, w=noise(100, number)))
    before = contents(either.state)
    assert either.run("models", "gc", "--dry-run").stdout == "Would free 100 B.\n"
    assert contents(either.state) == before
    assert json.loads(either.run("models", "gc", "--json").stdout)["freed_bytes"] == 100
    assert [noise(100, number) in blobs(either) for number in range(4)] == [True, False, True, True]
    either.run("models", "rollback", "m")
    assert (either.repository / "m/1/w.bin").read_bytes() == noise(100, 2)
    either.verify(**other)

    for variables in ({}, other):
        either.run("models", "remove", "m", **variables)
    either.run("models", "gc")
    assert (either.published(), blobs(either), contents(either.state / ".published")) == (
        {},
        set(),
        {},
    )


def test_gc_keeps_the_steps_of_an_earlier_ensemble(user):
    add(user, ensemble(a=2))
    add(user, ensemble(a=3))
    for factor in (4, 5):
        add(user, model(factor), "a")
    user.run("models", "gc")
    user.run("models", "rollback", "m")
    assert user.published() == as_bytes(ensemble(a=2))
    assert "a is a step of m" in user.run("models", "remove", "a", status=1).stderr


def test_gc_spares_what_a_process_has_open(either):
    add(either, model(2, w="in use"))
    with (either.repository / "m/1/w.bin").open() as file:
        reader = subprocess.Popen(["sleep", "600"], stdin=file)
    try:
        add(either, model(3))
        either.run("models", "gc", "--keep=0")
        assert Path(f"/proc/{reader.pid}/fd/0").readlink().read_text() == "in use"
    finally:
        reader.kill()
        reader.wait()
    either.run("models", "gc", "--keep=0")
    assert b"in use" not in blobs(either)


@pytest.mark.parametrize("prepare", [None, without_exchange])
def test_migration_sets_the_old_directory_aside_for_good(user, prepare):
    write_tree(user.repository / "m", model(1))
    add(user, model(2), TRITON_PUBLISH_STRATEGY="replace-dir", prepare=prepare)
    assert "or TRITON_PUBLISH_STRATEGY=replace-dir" in add(user, model(3), status=1).stderr
    said = add(user, model(2), TRITON_PUBLISH_MIGRATE_TARGET_DIR=1, prepare=prepare).stderr
    assert ("was in the way" in said, (user.repository / "m").is_symlink()) == (True, True)
    add(user, model(3), TRITON_PUBLISH_STRATEGY="replace-dir", prepare=prepare)
    assert not (user.repository / "m").is_symlink()
    user.run("models", "gc", "--keep=0")
    kept = [contents(path) for path in (user.state / ".set-aside").iterdir()]
    assert sorted(kept, key=lambda files: files["1/model.py"]) == [
        as_bytes(model(n)) for n in (1, 2)
    ]
    user.verify()


def test_a_copy_that_takes_a_published_models_place_is_local(either):
    add(either, model(2))
    entry = either.repository / "m"
    entry.unlink() if entry.is_symlink() else shutil.rmtree(entry)
    write_tree(entry, model(2) | {"notes": "mine"})
    either.resolve()
    assert either.models()["m"]["state"] == "replaced"
    either.run("models", "remove", "m")
    assert either.read("m/notes") == "mine"


def test_a_store_on_another_file_system(user, tmp_path):
    user.variables["TRITON_MODEL_STATE_DIR"] = state = Path(
        "/dev/shm", f"triton-test-{os.getpid()}"
    )
    try:
        said = add(user, model(2), status=1, TRITON_PUBLISH_STRATEGY="replace-dir").stderr
        assert "on one file system" in said
        write_tree(user.repository / "m", model(1))
        add(user, model(2), TRITON_PUBLISH_MIGRATE_TARGET_DIR=1)
        assert user.published() == as_bytes(under("m", model(2)))
        assert [contents(path) for path in user.root.glob(".models.set-aside/*")] == [
            as_bytes(model(1))
        ]
    finally:
        shutil.rmtree(state)


def test_a_config_as_windows_saves_it_is_stored_clean(user):
    config = ensemble_config("a")
    add(user, ensemble(a=2) | {"m/config.pbtxt": config.encode("utf-16"), "m/.DS_Store": "x"})
    assert user.published() == as_bytes(ensemble(a=2))


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("../up", "good", "unsafe for Triton"),
        (".hidden", "good", "unsafe for Triton"),
        ("a b", "good", "unsafe for Triton"),
        ("m", "absent", "does not exist"),
        ("m", "loop", "links to a directory that contains it"),
        ("m", "dangling", "is a broken link"),
        ("m", "climbing", "the step '../x' of m has a name that is unsafe"),
        ("m", "https://me:secret@example.test/x?token=secret", "is not a source. Use hf://"),
        ("m", "s3://me:secret@bucket/x", "is not a bucket"),
        ("m", "s3://bucket/a/../b", "is not a plain path"),
        ("m", "hf://org/repo@../x", "is not a revision"),
    ],
)
def test_bad_input_changes_nothing(user, tmp_path, name, source, message):
    add(user, model(2))
    sources = under("good", model(3)) | under("loop", model(3) | {"1/up": Path("..")})
    sources |= under("dangling", model(3) | {"1/w": Path("gone")})
    write_tree(tmp_path, sources | {"climbing/config.pbtxt": ensemble_config("../x")})
    before = snapshot(user.repository), user.models()
    said = user.add(name, source if "://" in source else tmp_path / source, status=1).stderr
    assert (message in said, "secret" in said) == (True, False), said
    assert (snapshot(user.repository), user.models()) == before


def test_a_store_inside_the_repository_is_refused(user):
    assert (
        "inside the repository"
        in add(user, model(2), status=1, TRITON_MODEL_STATE_DIR=user.repository).stderr
    )


def test_a_listing_past_the_limit_is_refused_without_reading_on():
    endless = ((str(number), None) for number in range(10**12))
    with pytest.raises(Error, match=f"over {MAX_FILES:,} files"):
        Listing.of(Origin.parse("s3://b/p"), endless)


@given(st.lists(st.sampled_from(["a", "/", ".", "..", "\0", "\\", " ", "é"])).map("".join))
def test_no_listed_name_leaves_the_model(name):
    try:
        listing = Listing.of(Origin.parse("s3://b/p"), [(name, None)])
    except Error:
        return
    assert all(os.path.normpath(f"/m/{path}") == f"/m/{path}" for path in listing.directories)


@given(st.lists(st.binary(min_size=1), min_size=1), st.integers(1, 9))
def test_a_multipart_checksum_does_not_depend_on_how_bytes_arrive(parts, step):
    import hashlib

    expected = hashlib.md5(b"".join(hashlib.md5(part).digest() for part in parts)).digest()
    checksum, whole = Checksum("md5", expected, list(map(len, parts))), b"".join(parts)
    for start in range(0, len(whole), step):
        assert not checksum.matches()
        checksum.update(whole[start : start + step])
    assert checksum.matches()


def unpack_sample(root):
    sample = json.loads((SAMPLES / "model-store-1.json").read_text())
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in sample["files"].items()}
    write_tree(root, texts | {k: Path(v) for k, v in sample["links"].items()})
    for path, blob in sample["hard_links"].items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).hardlink_to(root / blob)
    return User(root)


def test_format_1_still_opens_wherever_it_is_moved(tmp_path):
    user = unpack_sample(tmp_path)
    (written,) = user.state.glob("*.provenance.json")
    fields = json.loads(written.read_text()).keys()
    user.verify()
    user.resolve()
    assert fields <= user.provenance().keys()
    user.run("models", "gc")
    user.run("models", "rollback", "m")
    assert user.published() == as_bytes(under("m", model(2)))


def test_a_later_format_or_a_damaged_ledger_is_left_alone(tmp_path):
    user = unpack_sample(tmp_path)
    (ledger,) = user.state.glob(".store/repositories/*/models.json")
    for text, message in (('{"format": 2}', "Upgrade triton-runtime"), ("{", "is damaged")):
        ledger.write_text(text)
        before = blobs(user)
        assert message in user.run("models", "gc", status=1).stderr
        assert (blobs(user), ledger.read_text()) == (before, text)
